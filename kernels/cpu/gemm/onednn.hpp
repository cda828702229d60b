// GEMMs through oneDNN's matmul primitive, which is its way to AVX512-BF16.
#pragma once

#include "backend/operands.hpp"

namespace finetune::cpu {

// These follow ONEDNN_MAX_CPU_ISA.
bool has_bf16_instructions();
bool onednn_may_use_amx();

// Returns false, having done nothing, if oneDNN has no fast code for these operands. They are fp32 or bf16, no size is
// zero, and there is no residual.
bool try_onednn_matmul(Tensor out, Tensor a, Tensor b, GemmArgs args);

}  // namespace finetune::cpu
