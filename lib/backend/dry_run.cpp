#include "backend/dry_run.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

namespace finetune {
namespace {

struct TimedEvent final : Event {
  double seconds = 0;
};

constexpr auto kCompute = static_cast<size_t>(Stream::compute);
// NCCL's kernels take multiprocessors and bandwidth from the work that they overlap.
constexpr double kCollectiveShare = 0.2;
constexpr double kSecondsPerCollective = 30e-6;

}  // namespace

DryRunBackend::DryRunBackend(DeviceInfo info, const Rates& rates) : info_(std::move(info)), rates_(rates) {}

Allocation DryRunBackend::allocate(int64_t, Place) {
  // An address that is offset but never followed.
  return {reinterpret_cast<void*>(std::uintptr_t{1} << 32), [](void*) {}};
}

// The CPU does one thing at a time.
void DryRunBackend::select(Stream stream) {
  selected_ = info_.kind == DeviceKind::cpu ? kCompute : static_cast<size_t>(stream);
}

std::unique_ptr<Event> DryRunBackend::create_event() { return std::make_unique<TimedEvent>(); }

void DryRunBackend::record(Event& event) { static_cast<TimedEvent&>(event).seconds = clocks_[selected_]; }

void DryRunBackend::wait(Event& event) {
  clocks_[selected_] = std::max(clocks_[selected_], static_cast<TimedEvent&>(event).seconds);
}

double DryRunBackend::seconds() const { return std::ranges::max(clocks_); }

void DryRunBackend::occupy(double seconds, double share_of_device) {
  clocks_[selected_] += seconds;
  if (selected_ != kCompute) clocks_[kCompute] += share_of_device * seconds;
}

void DryRunBackend::transfer(Tensor out, Tensor) {
  occupy(rates_.seconds_per_call + static_cast<double>(out.bytes()) / rates_.host_link_bytes, 0);
}

void DryRunBackend::charge_collective(int64_t bytes) {
  if (bytes > 0) occupy(kSecondsPerCollective + static_cast<double>(bytes) / rates_.peer_link_bytes, kCollectiveShare);
}

void DryRunBackend::charge(const Call& call) {
  int64_t bytes = 0;
  for (const auto& tensors : {call.writes, call.reads}) {
    for (const Tensor& tensor : tensors) bytes += tensor.bytes();
  }
  double computing =
      call.flops / (call.kind == OperationClass::delta_rule ? rates_.delta_rule_flops : rates_.attention_flops);
  if (call.kind == OperationClass::gemm && call.flops > 0) {
    computing = call.flops / rates_.gemm_flops *
                (1 + rates_.idle_outputs / static_cast<double>(call.writes.begin()->elements()));
  }
  // The two overlap, but not wholly where they are alike.
  occupy(rates_.seconds_per_call + std::hypot(computing, static_cast<double>(bytes) / rates_.memory_bytes), 1);
}

}  // namespace finetune
