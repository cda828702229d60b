// IBM's dense Granite: Llama with a multiplier each on the embeddings, the scores, the residual branches and the
// logits.
#include "model/families/llama_like.hpp"

namespace finetune {

ModelSpec read_granite(const ModelConfig& config) {
  config.only_each("layer_types", "\"full_attention\"");
  ModelSpec spec = read_llama_like(config, "Granite", {});
  read_biases(config, spec);
  const double embedding = config.positive("embedding_multiplier", 1);
  const double attention = config.positive("attention_multiplier", 1);
  const double residual = config.positive("residual_multiplier", 1);
  const double logit_divisor = config.positive("logits_scaling", 1);
  spec.embedding_scale = static_cast<float>(embedding);
  spec.logit_scale = static_cast<float>(1 / logit_divisor);
  for (LayerSpec& layer : spec.layers) {
    layer.attention.scale = static_cast<float>(attention);
    layer.residual_scale = static_cast<float>(residual);
  }
  spec.gguf = {.architecture = "granite",
               .interleaved_rope = true,
               .numbers = {{"embedding_scale", embedding},
                           {"attention.scale", attention},
                           {"residual_scale", residual},
                           {"logit_scale", logit_divisor}}};
  return spec;
}

}  // namespace finetune
