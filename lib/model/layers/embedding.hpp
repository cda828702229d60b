// From token ids to the residual stream, a slice of the vocabulary at a time.
#pragma once

#include "model/architecture.hpp"

namespace finetune {

// Returns each token's row times `scale`, in fp32 from the arena.
Tensor look_up(const Pass& pass, const EmbeddingTable& table, const DeviceTokens& tokens, float scale);
void look_up_backward(const Pass& pass, const EmbeddingTable& table, const DeviceTokens& tokens, float scale,
                      Tensor gradient);

// Returns the residual stream, taken from the arena.
Tensor embed(const Pass& pass, const Architecture& model, const DeviceTokens& tokens, const Dropout& dropout);

// Overwrites `gradient`. It is the last to add to the gradient of the adapters or the vectors, and ends their turn.
void embed_backward(const Pass& pass, const Architecture& model, const DeviceTokens& tokens, const Dropout& dropout,
                    Tensor gradient);

}  // namespace finetune
