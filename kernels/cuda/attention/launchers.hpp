// The attention kernels that dispatch.cpp chooses between. There is at least one query.
#pragma once

#include <functional>
#include <initializer_list>

#include "backend/operands.hpp"
#include "cuda/runtime/workspace.hpp"

namespace finetune::cuda {

struct AttentionBackward {
  AttentionGradients gradients;
  Tensor deltas;  // scratch, for each query's out . out_gradient
  Tensor out_gradient, out, lse;
  // With more than one, that many blocks share the query heads of each key head. The gradients of k and v are then
  // fp32, and hold the splits' parts one below the other.
  int splits = 1;
};

// Calls launch_passes(backward), with splits if `key_blocks` would leave part of the card idle.
void with_head_splits(const Workspace& workspace, dim3 key_blocks, int64_t resident_blocks,
                      const AttentionBackward& backward, const Attention& attention,
                      const std::function<void(const AttentionBackward&)>& launch_passes);

void flash_attention(cudaStream_t stream, Tensor out, Tensor lse, const Attention& attention);
void flash_attention_backward(const Workspace& workspace, const CardLimits& card, const AttentionBackward& backward,
                              const Attention& attention);

// Whether the next two can run, with `others` as their further 16-bit tensors.
bool suits_tensor_cores(const CardLimits& card, const Attention& attention, std::initializer_list<Tensor> others);
void mma_attention(cudaStream_t stream, const CardLimits& card, Tensor out, Tensor lse, const Attention& attention);
void mma_attention_backward(const Workspace& workspace, const CardLimits& card, const AttentionBackward& backward,
                            const Attention& attention);

// Without dropout.
constexpr int64_t kMaxDecodedQueries = 4;
void flash_decode(Workspace workspace, Tensor out, Tensor lse, const Attention& attention);

}  // namespace finetune::cuda
