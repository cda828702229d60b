// What the families share in which only some layers have attention, and the others a recurrent mixer.
#pragma once

#include <functional>

#include "model/families/family.hpp"

namespace finetune {

// Gives `mixer` to each layer whose entry in layer_types is `type`. Without that list, `has_attention` gets the
// layer's index and decides.
void read_layer_types(const ModelConfig& config, ModelSpec& spec, const std::string& type, const RecurrentSpec& mixer,
                      const std::function<bool(int64_t)>& has_attention);

// The length of a short convolution.
int64_t read_taps(const ModelConfig& config, const std::string& key, int64_t fallback);

}  // namespace finetune
