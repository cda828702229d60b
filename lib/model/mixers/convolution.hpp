// LFM2's mixer: a short convolution between two gates.
#pragma once

#include "model/layers/layer_builder.hpp"
#include "model/layers/sublayer.hpp"

namespace finetune {

std::shared_ptr<const Sublayer> declare_convolution(LayerBuilder& builder, const BlockScope& block,
                                                    const ConvolutionSpec& spec);

}  // namespace finetune
