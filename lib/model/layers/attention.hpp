// The mixer of most models: causal self-attention, with optional grouped queries, QK norm, RoPE and sliding window.
#pragma once

#include "model/layers/layer_builder.hpp"
#include "model/layers/sublayer.hpp"

namespace finetune {

std::shared_ptr<const Sublayer> declare_attention(LayerBuilder& builder, const BlockScope& block,
                                                  const AttentionSpec& spec);

}  // namespace finetune
