// Mistral: Llama with a sliding window.
#include "model/families/llama_like.hpp"

namespace finetune {

ModelSpec read_mistral(const ModelConfig& config) {
  config.only("layer_types", "null");
  ModelSpec spec =
      read_llama_like(config, "Mistral", {.intermediate_size = 14336, .kv_heads = 8, .max_positions = 131072});
  const int64_t window = config.is_null("sliding_window") ? 0 : config.size("sliding_window", 4096);
  for (LayerSpec& layer : spec.layers) layer.attention.window = window;
  spec.gguf = {.architecture = "llama", .interleaved_rope = true, .llama3_rope = true};
  return spec;
}

}  // namespace finetune
