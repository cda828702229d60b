// From the residual stream to logits and the loss. Logits are the largest activation by far, so only a few tokens'
// exist at a time, and tokens with no target get none.
#pragma once

#include <functional>

#include "model/architecture.hpp"

namespace finetune {

// The fp32 logits of every row of `x`, padded, taken from the arena.
Tensor head_logits(const Pass& pass, const Architecture& model, Tensor x);

struct HeadLoss {
  Tensor sum;                      // fp32 [1], optional: each target's cross-entropy is added to it
  int64_t slice_tokens = 0;        // how many tokens' logits exist at once
  DType logit_dtype = DType::f32;  // with a gradient, which overwrites them, it is that of the operands
  Tensor each = {};                // fp32 [targets], optional: gets each target's cross-entropy
  float temperature = 1;           // divides the logits
  // For training: the gradient of their weighted sum is added to `x_gradient` and to the head's parameters.
  Tensor x_gradient = {};
  RowWeights weights = {};
  // For weights that depend on the losses: it is called once `each` is filled, and before any gradient. That takes one
  // more forward pass of every slice but the first.
  std::function<void()> set_weights = {};
};

// How many slices of tokens `head_loss` takes. It is the same on every rank.
inline int64_t count_head_slices(const DeviceTokens& tokens, int64_t slice_tokens) {
  return std::max<int64_t>(1, ceil_div(tokens.max_targets, slice_tokens));
}

void head_loss(const Pass& pass, const Architecture& model, const DeviceTokens& tokens, Tensor x, const HeadLoss& loss);

}  // namespace finetune
