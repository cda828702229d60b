// Shared by the tests of model files.
#pragma once

#include <string>

#include "core/error.hpp"
#include "core/file.hpp"

namespace finetune::test {

inline std::string fixture(const std::string& name) {
  return read_file(fs::path(FINETUNE_FIXTURES) / "formats" / name);
}

// The message of the InputError that `action` throws. Any other exception fails the test.
template <class Action>
std::string refusal_of(Action action) {
  try {
    action();
  } catch (const InputError& error) {
    return error.what();
  }
  return "(accepted)";
}

inline std::string replaced(std::string text, const std::string& old_part, const std::string& new_part) {
  return text.replace(text.find(old_part), old_part.size(), new_part);
}

}  // namespace finetune::test
