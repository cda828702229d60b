// Llama 2 and 3, and the many models that take their form, such as SmolLM2.
#include "model/families/llama_like.hpp"

namespace finetune {

ModelSpec read_llama(const ModelConfig& config) {
  config.only_each("layer_types", "\"full_attention\"");
  ModelSpec spec = read_llama_like(config, "Llama", {});
  read_biases(config, spec);
  spec.gguf = {.architecture = "llama", .interleaved_rope = true, .rope_divisors = true};
  return spec;
}

}  // namespace finetune
