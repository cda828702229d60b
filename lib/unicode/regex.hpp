// A Unicode regular expression, compiled to machine code by PCRE2 where the system allows.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

struct pcre2_real_code_8;

namespace finetune {

class Regex {
 public:
  explicit Regex(std::string_view pattern);
  // Why `pattern` is not valid, if it is not.
  static std::optional<std::string> fault_of(std::string_view pattern);

  // Whether any part of `text` matches. A search that takes too long is a RunError.
  bool is_found_in(std::string_view text) const;

  // Visits the matches that are not empty, from left to right, as views into `text`, which is valid UTF-8.
  void for_each_match(std::string_view text, const std::function<void(std::string_view)>& visit) const;

 private:
  std::unique_ptr<pcre2_real_code_8, void (*)(pcre2_real_code_8*)> code_;
  bool compiled_to_machine_code_;
};

}  // namespace finetune
