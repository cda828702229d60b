// Salesforce's CTRL. llama.cpp has no such architecture, so its tensors have no GGUF names.
#include <algorithm>
#include <cmath>

#include "model/families/family.hpp"

namespace finetune {
namespace {

ModuleNames ctrl_names() {
  return {
      .base = "transformer.",
      .embedding = {"w"},
      .block = "h.",
      .attention = {.norm = {"layernorm1"},
                    .inputs = {{"multi_head_attention.Wq"}, {"multi_head_attention.Wk"}, {"multi_head_attention.Wv"}},
                    .output = {"multi_head_attention.dense"}},
      .feed_forward = {.norm = {"layernorm2"}, .inputs = {{"ffn.0"}}, .output = {"ffn.2"}},
      .final_norm = {"layernorm"},
      .head = {"lm_head"}};
}

}  // namespace

ModelSpec read_ctrl(const ModelConfig& config) {
  ModelSpec spec{.family = "CTRL", .torch_class = "CTRLLMHeadModel", .names = ctrl_names()};
  spec.vocab_size = config.size("vocab_size", 246534);
  spec.hidden_size = config.size("hidden_size", config.size("n_embd", 1280));
  spec.max_positions = config.size("max_position_embeddings", config.size("n_positions", 256));
  // The published config allows 50,000 positions, but the model learned from windows of 256.
  spec.trained_length = std::min<int64_t>(spec.max_positions, 256);
  spec.position_embedding = PositionEmbedding::sinusoidal;
  spec.embedding_scale = std::sqrt(static_cast<float>(spec.hidden_size));

  // transformers fixes the blocks' epsilon, and reads the key for the last norm alone.
  constexpr float kEpsilon = 1e-6F;
  spec.final_norm = {NormKind::layer, static_cast<float>(config.positive("layer_norm_epsilon", kEpsilon))};
  const int64_t heads = config.size("num_attention_heads", config.size("n_head", 16));
  if (spec.hidden_size % heads != 0) config.refuse("n_head", "a divisor of n_embd");
  const LayerSpec layer{{NormKind::layer, kEpsilon},
                        {.heads = heads,
                         .kv_heads = heads,
                         .head_size = spec.hidden_size / heads,
                         .qkv_bias = true,
                         .output_bias = true,
                         .dropout = false},
                        {.intermediate_size = config.size("dff", 8192), .activation = Activation::relu, .bias = true}};
  spec.layers.assign(read_layer_count(config, config.size("n_layer", 48)), layer);

  spec.tied_head = config.flag("tie_word_embeddings", true);
  spec.head_bias = true;
  spec.control_codes = true;
  spec.init_std = spec.residual_init_std = static_cast<float>(config.positive("initializer_range", 0.02));
  spec.end_tokens = config.tokens("eos_token_id", {});
  return spec;
}

}  // namespace finetune
