// The MLP: a gated linear unit, or one projection and an activation.
#pragma once

#include "model/layers/layer_builder.hpp"
#include "model/layers/sublayer.hpp"

namespace finetune {

std::shared_ptr<const Sublayer> declare_feed_forward(LayerBuilder& builder, const BlockScope& block,
                                                     const LayerSpec& layer);

// A gated linear unit with only a gate of its own, which lets in the block's per-layer embedding.
std::shared_ptr<const Sublayer> declare_per_layer_gate(LayerBuilder& builder, const BlockScope& block,
                                                       const LayerSpec& layer);

}  // namespace finetune
