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

class Profiler final : public ObservedBackend<Profiler> {
 public:
  explicit Profiler(Backend& inner) : inner_(inner) {}

  // What has been timed since the last call.
  Profile take() { return std::exchange(profile_, {}); }

  const DeviceInfo& info() const override { return inner_.info(); }
  int64_t available_bytes() override { return inner_.available_bytes(); }
  Allocation allocate(int64_t bytes, Place place) override { return inner_.allocate(bytes, place); }
  void select(Stream stream) override { inner_.select(stream); }
  std::unique_ptr<Event> create_event() override { return inner_.create_event(); }
  void record(Event& event) override { inner_.record(event); }
  void wait(Event& event) override { inner_.wait(event); }
  void synchronize() override { inner_.synchronize(); }

  void upload(Tensor out, const void* in) override { observe({"upload"}, &Backend::upload, out, in); }
  void download(void* out, Tensor in) override { observe({"download"}, &Backend::download, out, in); }
  void transfer(Tensor out, Tensor in) override { observe({"transfer"}, &Backend::transfer, out, in); }

  template <class Operation, class... Arguments>
  void observe(const Call& call, Operation operation, const Arguments&... arguments) {
    profile_.gemm_flops += call.flops;
    // Only collectives can still be running.
    add("waiting for other ranks", [&] { inner_.synchronize(); });
    add(call.name, [&] {
      (inner_.*operation)(arguments...);
      inner_.synchronize();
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

  Backend& inner_;
  Profile profile_;
};

}  // namespace finetune
