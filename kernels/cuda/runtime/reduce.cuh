// Sums and maxima across threads, always in the same order. Every thread of the warp or block must take part, because
// Pascal cannot shuffle or wait in divergent code, and every thread gets the result.
#pragma once

#include <cfloat>

#include "cuda/runtime/launch.cuh"

namespace finetune::cuda {

struct Sum {
  static constexpr float kIdentity = 0;
  static __device__ float of(float a, float b) { return a + b; }
};

// The identity is finite, so that a softmax can subtract it from a masked score of minus infinity.
struct Max {
  static constexpr float kIdentity = -FLT_MAX;
  static __device__ float of(float a, float b) { return fmaxf(a, b); }
};

// Over each group of `kLanes` neighbouring lanes.
template <class Operation, int kLanes = kWarp>
__device__ float reduce_lanes(float value) {
#pragma unroll
  for (int distance = kLanes / 2; distance > 0; distance /= 2) {
    value = Operation::of(value, __shfl_xor_sync(0xffffffffU, value, distance));
  }
  return value;
}

// Over a one-dimensional block of whole warps. It is also a barrier.
template <class Operation>
__device__ float reduce_block(float value) {
  __shared__ float of_warp[kMaxBlock / kWarp];
  const unsigned lane = own_lane();
  value = reduce_lanes<Operation>(value);
  __syncthreads();  // the previous call's results have been read
  if (lane == 0) of_warp[own_warp()] = value;
  __syncthreads();
  return reduce_lanes<Operation>(lane < blockDim.x / kWarp ? of_warp[lane] : Operation::kIdentity);
}

}  // namespace finetune::cuda
