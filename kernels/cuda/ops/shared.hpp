// The launchers that one operation borrows from another.
#pragma once

#include "backend/operands.hpp"
#include "cuda/runtime/workspace.hpp"

namespace finetune::cuda {

// Every row of `out` becomes the fp32 `row`, plus its row of `base` if that is present. `base` may be `out`.
void spread_row(cudaStream_t stream, Tensor out, Tensor row, Tensor base);

// `add_column_sums` in one launch with no scratch space, for an `x` of few rows.
void add_column_sums_directly(cudaStream_t stream, Tensor sums, Tensor x);

}  // namespace finetune::cuda
