// A model's weight files, under the names that its architecture uses.
#pragma once

#include "model/architecture.hpp"
#include "model/weights/lora_targets.hpp"

namespace finetune {

// Checks that the files have every tensor of `model.shapes` in that shape, and no other weight, and that `adapter`,
// which may be null, replaces none. The reader answers to those names, however the files spell them, and to a tied
// head's.
std::unique_ptr<WeightReader> open_model_weights(const Architecture& model, ModelSource& source, Adapter* adapter);

// Whether the files hold both an embedding and a head, with different values.
bool has_own_head(const ModelSpec& spec, ModelSource& source);

}  // namespace finetune
