// Stochastic rounding to 16 bits. Fine-tuning often moves a weight by less than half a 16-bit step, and rounding to
// nearest would put every such weight back where it started.
#pragma once

#include <span>

#include "core/dtype.hpp"

namespace finetune {

// Moves each value to one of its two neighbours in `dtype`, with the odds that keep its expectation. `values` are the
// elements of the tensor `name` from the `first`, and only the name and the element decide a draw. A value that `dtype`
// holds exactly, or cannot hold at all, is left as it is.
void round_stochastically(std::span<float> values, DType dtype, std::string_view name, int64_t first);

}  // namespace finetune
