// Checks of the program itself. They are apart from core/error.hpp because nvcc cannot compile fmt.
#pragma once

#include <stdexcept>
#include <utility>

namespace finetune {

// Guards a contract between parts of the program. A failure is our bug, never the user's.
inline void expect(bool condition, const char* contract) {
  if (!condition) throw std::logic_error(contract);
}

template <class To, class From>
To narrow(From value) {
  expect(std::in_range<To>(value), "an integer fits the narrower type");
  return static_cast<To>(value);
}

}  // namespace finetune
