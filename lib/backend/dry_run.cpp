#include "backend/dry_run.hpp"

#include <utility>

namespace finetune {
namespace {

// Orders of magnitude for a modest machine. Only their ratios matter.
struct Rates {
  double flops;
  double bytes_per_second;
  double seconds_per_call;
};

Rates rates_of(const DeviceInfo& device, DType dtype) {
  if (device.kind == DeviceKind::cpu) return {150e9, 20e9, 5e-6};
  const bool tensor_cores = device.compute_capability >= 70 && dtype != DType::f32;
  return {tensor_cores ? 30e12 : 8e12, 400e9, 8e-6};
}

}  // namespace

DryRunBackend::DryRunBackend(DeviceInfo info) : info_(std::move(info)) {}

Allocation DryRunBackend::allocate(int64_t, Place) {
  // An address that is offset but never followed.
  return {reinterpret_cast<void*>(std::uintptr_t{1} << 32), [](void*) {}};
}

void DryRunBackend::charge(const Call& call) {
  const Rates rates = rates_of(info_, call.dtype);
  seconds_ += call.flops / rates.flops;
  seconds_ += rates.seconds_per_call;
  for (const auto& tensors : {call.writes, call.reads}) {
    for (const Tensor& tensor : tensors) seconds_ += static_cast<double>(tensor.bytes()) / rates.bytes_per_second;
  }
}

}  // namespace finetune
