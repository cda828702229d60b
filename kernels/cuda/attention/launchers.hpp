// The attention kernels that dispatch.cpp chooses between. There is at least one query.
#pragma once

#include <initializer_list>

#include "backend/operands.hpp"
#include "cuda/runtime/workspace.hpp"

namespace finetune::cuda {

struct AttentionBackward {
  AttentionGradients gradients;
  Tensor deltas;  // scratch, for each query's out . out_gradient
  Tensor out_gradient, out, lse;
};

void flash_attention(cudaStream_t stream, Tensor out, Tensor lse, const Attention& attention);
void flash_attention_backward(cudaStream_t stream, const AttentionBackward& backward, const Attention& attention);

// Whether the next two can run, with code for `architecture` and with `others` as their further 16-bit tensors.
bool suits_tensor_cores(int architecture, const Attention& attention, std::initializer_list<Tensor> others);
void mma_attention(cudaStream_t stream, Tensor out, Tensor lse, const Attention& attention);
void mma_attention_backward(cudaStream_t stream, const AttentionBackward& backward, const Attention& attention);

// Without dropout.
constexpr int64_t kMaxDecodedQueries = 4;
void flash_decode(Workspace workspace, Tensor out, Tensor lse, const Attention& attention);

}  // namespace finetune::cuda
