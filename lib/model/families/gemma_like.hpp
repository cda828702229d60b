// What Gemma 2, 3 and 4 share: norms on both sides of each branch, a GELU gate, scaled embeddings, and windows on some
// layers.
#pragma once

#include "model/families/llama_like.hpp"

namespace finetune {

// transformers' defaults, where the generations differ.
struct GemmaDefaults {
  int64_t vocab_size = 0;
  int64_t layers = 26;
  int64_t max_positions = 131072;
  int64_t window = 4096;
  int64_t period = 6;  // the last layer of each so many has no window
  float weight_offset = 1;
  double logit_softcap = 0;
};

// The caller fills in RoPE and the scores' scale, and names the architecture in `gguf`.
ModelSpec read_gemma_like(const ModelConfig& config, const std::string& family, const GemmaDefaults& defaults);

// Null means none, which is 0.
float read_softcap(const ModelConfig& config, const std::string& key, double usual);

}  // namespace finetune
