// Stochastic rounding of one number to 16 bits, shared by the CPU and CUDA kernels. It works on the bits, so both give
// the same result.
#pragma once

#include <cmath>
#include <cstring>

#include "core/dtype.hpp"
#include "core/random.hpp"

namespace finetune {

// One of `value`'s two neighbours in `kType`, with the odds that keep its expectation. It is still an fp32 number, and
// narrowing it is exact, or gives infinity where it has left the range.
template <DType kType>
FINETUNE_HOST_DEVICE inline float round_by_chance(float value, uint32_t random) {
  constexpr uint32_t kDropped = kType == DType::f16 ? 0x1fff : 0xffff;
  // fp16's subnormal numbers are as far apart as its smallest normal ones.
  constexpr float kSmallestNormal = 0x1p-14F;
  const float lift = kType == DType::f16 && fabsf(value) < kSmallestNormal ? kSmallestNormal : 0;
  float magnitude = fabsf(value) + lift;
  uint32_t bits = 0;
  memcpy(&bits, &magnitude, sizeof bits);
  // A carry out of NaN's bits would make it a number.
  bits += bits < 0x7f800000 ? random & kDropped : 0;
  bits &= ~kDropped;
  memcpy(&magnitude, &bits, sizeof bits);
  return copysignf(magnitude - lift, value);
}

}  // namespace finetune
