// Compares one back end with another, operation by operation. The same code runs on each in turn: first the reference's
// results are recorded, and then the other's are compared with them.
#pragma once

#include <deque>
#include <stdexcept>
#include <vector>

#include "backend/observed.hpp"

namespace finetune {

// For each tensor that was written, in order, the bytes from its first element to its last.
using Recording = std::deque<std::vector<std::byte>>;

class Mismatch : public std::runtime_error {
 public:
  Mismatch(OperationClass operations, const std::string& message) : std::runtime_error(message), kind(operations) {}

  OperationClass kind;
};

class CrossCheck final : public ForwardingBackend<CrossCheck> {
 public:
  // With no `expected`, it records. Otherwise it throws a Mismatch at the first result that rounding cannot explain,
  // and replaces every other by the reference's, so that each operation is judged on the same inputs.
  CrossCheck(Backend& inner, const Recording* expected, Tensor spare = {})
      : ForwardingBackend(inner), expected_(expected), spare_(spare) {}

  // The first allocation gets the `spare` memory, if it fits there.
  Allocation allocate(int64_t bytes, Place place) override;

  Recording take_recording() { return std::move(recording_); }

  template <class Operation, class... Arguments>
  void observe(const Call& call, Operation operation, const Arguments&... arguments) {
    (inner().*operation)(arguments...);
    take_results(call);
  }

 private:
  void take_results(const Call& call);

  const Recording* expected_;
  Tensor spare_;
  size_t results_ = 0;
  Recording recording_;
};

}  // namespace finetune
