// The MLP: SwiGLU, or one projection and an activation.
#pragma once

#include "model/layers/layer_builder.hpp"
#include "model/layers/sublayer.hpp"

namespace finetune {

std::shared_ptr<const Sublayer> declare_feed_forward(LayerBuilder& builder, const BlockScope& block,
                                                     const FeedForwardSpec& spec);

}  // namespace finetune
