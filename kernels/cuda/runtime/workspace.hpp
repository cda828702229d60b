// What launching a kernel needs to know of the card.
#pragma once

#include <cuda_runtime_api.h>

#include "backend/device.hpp"

namespace finetune::cuda {

// Compute capabilities.
constexpr int kTuring = 75;
constexpr int kAmpere = 80;

struct CardLimits {
  int architecture;  // of the code that the card runs, which may be older than the card
  int multiprocessors;
  int shared_bytes_per_block;
};

// A stream, and the scratch space that only work on that stream uses.
struct Workspace {
  // These are there on every card. cuBLAS uses what follows them, but only during a GEMM.
  static constexpr int64_t kFloats = kCudaKernelWorkspace / sizeof(float);

  cudaStream_t stream;
  float* floats;
  int64_t bytes;  // in all
};

}  // namespace finetune::cuda
