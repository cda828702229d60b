// What launching a kernel needs to know of the card.
#pragma once

#include <cuda_runtime_api.h>

#include "backend/device.hpp"

namespace finetune::cuda {

// Compute capabilities.
constexpr int kTuring = 75;
constexpr int kAmpere = 80;

// A stream, and the scratch space that only work on that stream uses.
struct Workspace {
  static constexpr int64_t kFloats = kCudaKernelWorkspace / sizeof(float);

  cudaStream_t stream;
  float* floats;
};

}  // namespace finetune::cuda
