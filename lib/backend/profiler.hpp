// A back end that times each operation of another. It waits for the device around every one, so nothing overlaps.
#pragma once

#include <chrono>
#include <map>
#include <string_view>
#include <utility>

#include "backend/observed.hpp"

namespace finetune {

struct OperationTime {
  int64_t calls = 0;
  double seconds = 0;
};

struct Profile {
  std::map<std::string_view, OperationTime> operations;
  double gemm_flops = 0;
};

class Profiler final : public ForwardingBackend<Profiler> {
 public:
  using ForwardingBackend::ForwardingBackend;

  // What has been timed since the last call.
  Profile take() { return std::exchange(profile_, {}); }

  template <class Operation, class... Arguments>
  void observe(const Call& call, Operation operation, const Arguments&... arguments) {
    if (call.kind == OperationClass::gemm) profile_.gemm_flops += call.flops;
    // Only collectives can still be running.
    add("waiting for other ranks", [&] { inner().synchronize(); });
    add(call.name, [&] {
      (inner().*operation)(arguments...);
      inner().synchronize();
    });
  }

 private:
  template <class Work>
  void add(std::string_view name, const Work& work) {
    const auto start = std::chrono::steady_clock::now();
    work();
    OperationTime& entry = profile_.operations[name];
    entry.calls += 1;
    entry.seconds += std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }

  Profile profile_;
};

}  // namespace finetune
