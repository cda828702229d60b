// bf16 GEMMs on Intel's AMX. oneDNN reaches its full rate there only with weights that were packed beforehand, which
// training cannot offer: they change at each step, and each is read both ways round.
#pragma once

#include "backend/operands.hpp"

namespace finetune::cpu {

// Asks Linux for the tile registers, the first time. Follows ONEDNN_MAX_CPU_ISA.
bool has_amx();

// `a` and `b` are bf16, and no size is zero.
void amx_matmul(Tensor out, Tensor a, Tensor b, const GemmArgs& args, int threads, void* workspace);

}  // namespace finetune::cpu
