// A norm's weight with its offset, which the norms of rows and of heads share.
#pragma once

#include "cpu/runtime/chunks.hpp"

namespace finetune::cpu {

// out = x * (weight + offset), for at most a chunk.
inline void apply_weight(float* out, const float* x, const float* weight, float offset, int64_t count) {
  ChunkBuffer shifted;
  if (offset != 0) simd::standardise(shifted.data(), weight, -offset, 1, count);
  simd::multiply(out, x, offset != 0 ? shifted.data() : weight, count);
}

}  // namespace finetune::cpu
