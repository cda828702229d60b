// Lets an element-wise kernel add a bias as it reads. A block is one warp wide and covers 16 rows, which share one
// fetch of the bias through shared memory, so that no thread has to walk down many rows to pay for its own.
#pragma once

#include "backend/operands.hpp"
#include "cuda/runtime/launch.cuh"
#include "cuda/runtime/pack.cuh"

namespace finetune::cuda {

// Takes the place of `pack_grid`.
inline Grid biased_grid(const Biased& x, int width) {
  constexpr int kWarps = 8;
  constexpr int kRowsPerBlock = 16;
  if (!x.bias) return pack_grid(x.values, width);
  return {dim3(ceil_div(x.values.cols, kWarp * width), std::min(ceil_div(x.values.rows, kRowsPerBlock), kMaxGridY)),
          dim3(kWarp, kWarps)};
}

// The bias of this thread's packs in a `biased_grid`, or zeros if there is none. The whole block calls this, once.
template <int kWidth>
__device__ Floats<kWidth> own_bias(const Biased& x) {
  constexpr int kFetches = kWarp * kWidth / 4;
  __shared__ Floats<4> strip[kFetches];
  Floats<kWidth> own = {};
  if (x.bias.data == nullptr) return own;
  const int thread = threadIdx.y * kWarp + threadIdx.x;
  if (thread < kFetches) strip[thread] = load_fp32(x.bias, 0, (int64_t{blockIdx.x} * kFetches + thread) * 4);
  __syncthreads();
#pragma unroll
  for (int i = 0; i < kWidth; ++i) own[i] = strip[threadIdx.x * (kWidth / 4) + i / 4][i % 4];
  return own;
}

}  // namespace finetune::cuda
