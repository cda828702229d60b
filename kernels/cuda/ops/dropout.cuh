// The dropout mask of one token in one stream, as backend/operands.hpp defines it. Masks are drawn again wherever
// they are needed, which is cheaper than storing them.
#pragma once

#include "backend/operands.hpp"
#include "cuda/runtime/pack.cuh"

namespace finetune::cuda {

class DropoutMask {
 public:
  __device__ DropoutMask(const Dropout& dropout, int64_t token, int32_t stream)
      : DropoutMask(dropout, dropout.probability > 0
                                 ? dropout_key(dropout.key, element<int32_t>(dropout.slots, token), stream)
                                 : 0) {}

  // From the result of `dropout_key`.
  __device__ DropoutMask(const Dropout& dropout, uint64_t key)
      : on_(dropout.probability > 0),
        threshold_(dropout_threshold(dropout.probability)),
        survivor_scale_(on_ ? 1 / (1 - dropout.probability) : 1),
        key_(key) {}

  // What element `index` is multiplied by.
  __device__ float operator[](int64_t index) const { return on_ ? drawn(index) : 1; }
  // The same with no branch, for a caller that knows dropout to be on.
  __device__ float drawn(int64_t index) const {
    return random_bits(key_, static_cast<uint32_t>(index)) < threshold_ ? 0 : survivor_scale_;
  }

 private:
  bool on_;
  uint32_t threshold_;
  float survivor_scale_;
  uint64_t key_;
};

}  // namespace finetune::cuda
