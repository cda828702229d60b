// The soft cap on logits.
#pragma once

#include "cuda/runtime/pack.cuh"

namespace finetune::cuda {

// Infinity gives NaN, so that the cap hides no overflow.
template <int kWidth>
__device__ Floats<kWidth> soft_capped(const Floats<kWidth>& logits, float cap) {
  const float inverse = 1 / cap;
  return map([=](float logit) { return cap * fmaf(logit, 0, tanhf(logit * inverse)); }, logits);
}

}  // namespace finetune::cuda
