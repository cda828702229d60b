// Takes a recurrent mixer through a pass that generates for several texts. Each has a state of its own, so the mixer
// sees one at a time. Its projections still take them all at once.
#pragma once

#include "model/layers/sublayer.hpp"

namespace finetune {

// The arguments must outlive the result, which has no backward pass.
std::unique_ptr<SublayerPass> start_text_by_text(const Pass& pass, const Sublayer& mixer, const LayerInputs& inputs);

}  // namespace finetune
