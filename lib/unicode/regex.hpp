// A Unicode regular expression, compiled to machine code by PCRE2 where the system allows.
#pragma once

#include <functional>
#include <memory>
#include <string_view>

struct pcre2_real_code_8;

namespace finetune {

class Regex {
 public:
  explicit Regex(std::string_view pattern);

  // Visits the matches that are not empty, from left to right, as views into `text`, which is valid UTF-8.
  void for_each_match(std::string_view text, const std::function<void(std::string_view)>& visit) const;

 private:
  std::unique_ptr<pcre2_real_code_8, void (*)(pcre2_real_code_8*)> code_;
  bool compiled_to_machine_code_;
};

}  // namespace finetune
