// The mixer of most models: causal self-attention, with the options of AttentionSpec.
#pragma once

#include "model/layers/layer_builder.hpp"
#include "model/layers/sublayer.hpp"

namespace finetune {

std::shared_ptr<const Sublayer> declare_attention(LayerBuilder& builder, const BlockScope& block,
                                                  const AttentionSpec& spec);

}  // namespace finetune
