// The transformer block. Training, recomputation, evaluation and generation all run this one forward pass.
#pragma once

#include <array>

#include "model/layers/pass.hpp"

namespace finetune {

// Queries, keys and values, or their gradients.
struct Qkv {
  Qkv(const Pass& pass, const ModelSpec& spec, int64_t tokens);

  std::array<Tensor, 3> parts;
  std::vector<Tensor> projected;  // the same memory, as the block's one or three projections see it
};

// What the backward pass reads. It redoes the norms and the activation, which are cheap, rather than keep them too.
struct BlockActivations {
  BlockActivations(const Pass& pass, const ModelSpec& spec, int64_t tokens);

  struct HeadNorm {
    Tensor input;  // fp32
    Tensor statistics;
  };

  Tensor attention_statistics;
  std::vector<HeadNorm> head_norms;
  Qkv qkv;
  Tensor lse;
  Tensor attended;
  Tensor middle;  // the residual stream between the two halves
  Tensor mlp_statistics;
  std::vector<Tensor> hidden;  // an output for each of the block's `mlp_in`, without its bias unless gated
};

// What differs from one block or batch to the next, besides the residual stream.
struct BlockInputs {
  Tensor window_left;
  Rope rope;        // with no table unless positions are rotary
  Dropout dropout;  // with this block's own key
  // When generating: the keys and values so far, side by side, whose last rows are filled with these tokens'.
  Tensor cache = {};
};

// `out` may be `x`, or absent when only `kept` is wanted.
void block_forward(const Pass& pass, const ModelSpec& spec, const Block& block, const BlockInputs& inputs, Tensor out,
                   const BlockActivations& kept, Tensor x);

// Turns `gradient` from that of the block's output into that of `x`, and overwrites `kept`.
void block_backward(const Pass& pass, const ModelSpec& spec, const Block& block, const BlockInputs& inputs,
                    Tensor gradient, const BlockActivations& kept, Tensor x);

}  // namespace finetune
