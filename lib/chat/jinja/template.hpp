// A Jinja template, as Jinja2's sandbox renders it with the settings, filters and functions that transformers gives it.
#pragma once

#include <string>
#include <string_view>

#include "chat/jinja/syntax.hpp"

namespace finetune::jinja {

// Every failure is an InputError that gives the name and the line. Several threads may render at once.
class Template {
 public:
  // `now` is the time that strftime_now tells.
  Template(std::string name, std::string_view source, Moment now = std::chrono::system_clock::now());

  // Of variables with one name, the last counts.
  std::string render(Heap& heap, Entries variables) const;

 private:
  std::string name_;
  Moment now_;
  Block body_;
};

}  // namespace finetune::jinja
