// From token ids to the residual stream, a slice of the vocabulary at a time.
#pragma once

#include "model/architecture.hpp"

namespace finetune {

// Returns the residual stream, taken from the arena.
Tensor embed(const Pass& pass, const Architecture& model, const DeviceTokens& tokens, const Dropout& dropout);

// Overwrites `gradient`.
void embed_backward(const Pass& pass, const Architecture& model, const DeviceTokens& tokens, const Dropout& dropout,
                    Tensor gradient);

}  // namespace finetune
