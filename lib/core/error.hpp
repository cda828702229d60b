// The failures the program reports. A message says where, what, and what to do; `main` prints it and exits.
#pragma once

#include <fmt/format.h>

#include <stdexcept>
#include <string>
#include <utility>

#include "core/contract.hpp"

namespace finetune {

class Error : public std::runtime_error {
 public:
  Error(int exit_status, const std::string& message) : std::runtime_error(message), exit_status_(exit_status) {}
  int exit_status() const { return exit_status_; }

 private:
  int exit_status_;
};

template <int kExitStatus>
class ErrorWithStatus : public Error {
 public:
  template <class... Args>
  explicit ErrorWithStatus(fmt::format_string<Args...> format, Args&&... args)
      : Error(kExitStatus, fmt::format(format, std::forward<Args>(args)...)) {}
};

// Something failed while running: divergence, I/O, a device fault.
using RunError = ErrorWithStatus<1>;
// The arguments, config, data or model are wrong.
using InputError = ErrorWithStatus<2>;
// The run needs more memory than there is.
using DoesNotFit = ErrorWithStatus<3>;

// The exception being handled, as the user should see it.
Error current_error();

}  // namespace finetune
