// From the residual stream to logits and the loss. Logits are the largest activation by far, so only a few tokens'
// exist at a time, and tokens with no target get none.
#pragma once

#include "model/layers/token_batch.hpp"

namespace finetune {

// The logits of every row of `x`, padded, taken from the arena.
Tensor head_logits(const Pass& pass, const Architecture& model, Tensor x);

struct HeadLoss {
  Tensor sum;                // fp32 [1]: each target's loss is added to it
  int64_t slice_tokens = 0;  // how many tokens' logits exist at once
  // For training: the gradient of `scale` times that sum is added to `x_gradient` and to the head's parameters.
  Tensor x_gradient = {};
  float scale = 1;
};

void head_loss(const Pass& pass, const Architecture& model, const DeviceTokens& tokens, Tensor x, const HeadLoss& loss);

}  // namespace finetune
