// Conversions between runs of fp32 and 16-bit values. They are inlined, so they take their caller's instruction set.
#pragma once

#include "core/dtype.hpp"

namespace finetune {

[[gnu::always_inline]] inline void widen_run(float* out, const uint16_t* in, DType dtype, int64_t count) {
  if (dtype == DType::f16) {
    for (int64_t i = 0; i < count; ++i) out[i] = f16_to_float(in[i]);
  } else {
    for (int64_t i = 0; i < count; ++i) out[i] = bf16_to_float(in[i]);
  }
}

[[gnu::always_inline]] inline void shorten_run(uint16_t* out, DType dtype, const float* in, int64_t count) {
  if (dtype == DType::f16) {
    for (int64_t i = 0; i < count; ++i) out[i] = float_to_f16(in[i]);
  } else {
    for (int64_t i = 0; i < count; ++i) out[i] = float_to_bf16(in[i]);
  }
}

}  // namespace finetune
