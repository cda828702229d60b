// Mistral, which is Llama with a sliding window, and Ministral 3, which has YaRN and queries that grow with position.
#include <nlohmann/json.hpp>

#include "model/families/llama_like.hpp"

namespace finetune {

ModelSpec read_mistral(const ModelConfig& config) {
  config.only("layer_types", "null");
  ModelSpec spec =
      read_llama_like(config, "Mistral", {.intermediate_size = 14336, .kv_heads = 8, .max_positions = 131072});
  read_window(config, spec, 4096);
  spec.gguf = {.architecture = "llama", .interleaved_rope = true, .rope_divisors = true};
  return spec;
}

ModelSpec read_ministral3(const ModelConfig& given) {
  given.only("layer_types", "null");
  const ModelConfig config =
      given.with_defaults(R"({"rope_parameters": {"type": "yarn", "rope_theta": 1e6, "factor": 16,
      "original_max_position_embeddings": 16384, "mscale": 1, "mscale_all_dim": 1, "llama_4_scaling_beta": 0.1}})");
  ModelSpec spec = read_llama_like(config, "Ministral3",
                                   {.vocab_size = 131072,
                                    .intermediate_size = 14336,
                                    .layers = 34,
                                    .kv_heads = 8,
                                    .head_size = config.is_null("head_dim") ? 0 : 128,
                                    .max_positions = 262144,
                                    .padding_token = 11,
                                    .norm_epsilon = 1e-5});
  read_window(config, spec, 0);
  const ModelConfig settings = rope_section(config);
  RopeSpec rope = *spec.rope();
  if (rope.kind != RopeKind::yarn) settings.refuse("rope_type", "yarn, as in every Ministral 3");
  const Json* growth = settings.find("llama_4_scaling_beta");
  rope.query_growth = growth != nullptr && *growth == 0 ? 0 : settings.positive("llama_4_scaling_beta", std::nullopt);
  for (LayerSpec& layer : spec.layers) layer.attention.rope = rope;
  spec.gguf = {.architecture = "mistral3",
               .interleaved_rope = true,
               .numbers = {{"attention.temperature_scale", rope.query_growth}}};
  return spec;
}

}  // namespace finetune
