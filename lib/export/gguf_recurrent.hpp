// What llama.cpp wants of the models with recurrent mixers, beyond the names of their tensors.
#pragma once

#include "export/gguf_architecture.hpp"

namespace finetune {

// Those of the recurrent mixers, if there are any, and the number of key heads, by which llama.cpp finds LFM2's.
void add_mixer_hyperparameters(GgufMetadata& metadata, const ModelSpec& spec);

// Lays out block `index`'s recurrent mixer, whose modules are in `sources`, and adds its other tensors.
void lay_out_recurrent_mixer(std::vector<GgufSource>& sources, const ModelSpec& spec, int64_t index);

}  // namespace finetune
