// RoPE in llama.cpp's terms.
#pragma once

#include "export/gguf_architecture.hpp"

namespace finetune {

// Where llama.cpp has windows, its plain keys describe the layers without one.
const AttentionSpec& main_attention(const ModelSpec& spec);

// The option of the model's RoPE that its architecture has no place for, if there is one.
std::string unsupported_rope(const ModelSpec& spec);
void add_rope_hyperparameters(GgufMetadata& metadata, const ModelSpec& spec);
// The lists by which llama.cpp divides the plain frequencies.
std::vector<GgufSource> rope_tensors(const ModelSpec& spec);

}  // namespace finetune
