// Qwen3.5's mixer, the gated DeltaNet: a short convolution, the gated delta rule, and a gated norm of each head's
// output.
#pragma once

#include "model/layers/layer_builder.hpp"
#include "model/layers/sublayer.hpp"

namespace finetune {

std::shared_ptr<const Sublayer> declare_delta_net(LayerBuilder& builder, const BlockScope& block,
                                                  const DeltaNetSpec& spec);

}  // namespace finetune
