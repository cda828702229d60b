// What the program knows about a device, whether it is present or only named.
#pragma once

#include <string>

#include "core/arithmetic.hpp"
#include "core/dtype.hpp"

namespace finetune {

enum class DeviceKind { cpu, cuda };

struct DeviceInfo {
  DeviceKind kind = DeviceKind::cpu;
  std::string name;
  int64_t total_bytes = 0;
  int compute_capability = 0;      // CUDA only: 60 for a P100, 75 for a T4
  int threads = 1;                 // CPU only
  int multiprocessors = 0;         // CUDA only
  bool bf16_instructions = false;  // CPU only: AVX512-BF16 or AMX
};

// Operations never allocate. Their scratch space is one fixed workspace that a back end allocates when it opens,
// and the plan counts it through this same function.
constexpr int64_t kCpuWorkspacePerThread = 2 * kMiB;
constexpr int64_t kCudaKernelWorkspace = 4 * kMiB;

// Attention borrows this too, to spread its backward pass over a large card.
inline int64_t cublas_workspace_bytes(const DeviceInfo& device) {
  return device.compute_capability >= 90 ? 32 * kMiB : device.compute_capability >= 80 ? 16 * kMiB : 4 * kMiB;
}

inline int64_t workspace_bytes(const DeviceInfo& device) {
  if (device.kind == DeviceKind::cpu) return device.threads * kCpuWorkspacePerThread;
  return kCudaKernelWorkspace + cublas_workspace_bytes(device);
}

// The CUDA attention kernels take head sizes that are multiples of the first, up to the second.
constexpr int64_t kCudaHeadSizeMultiple = 8;
constexpr int64_t kCudaMaxHeadSize = 512;
// The CPU's take any up to this.
constexpr int64_t kCpuMaxHeadSize = 512;

}  // namespace finetune
