// The families: each is a reader of config.json, with a table of its tensors' names.
#pragma once

#include "hub/model_source.hpp"
#include "model/families/model_config.hpp"
#include "model/spec.hpp"

namespace finetune {

// Reads config.json. An architecture or option that is not implemented is refused by name.
ModelSpec read_spec(ModelSource& source);
// Adds those of the generation_config.json in `source`, if there is one.
void add_end_tokens(ModelSpec& spec, ModelSource& source);

// For the readers: the number of layers, under either of its keys.
size_t read_layer_count(const ModelConfig& config, int64_t fallback);

}  // namespace finetune
