#include <algorithm>
#include <cmath>

#include "model/families/family.hpp"

namespace finetune {

ModelSpec read_ctrl(const ModelConfig& config) {
  // transformers fixes the blocks' epsilon and reads this key for the last norm alone.
  constexpr float kEpsilon = 1e-6F;
  ModelSpec spec;
  spec.family = "CTRL";
  spec.torch_class = "CTRLLMHeadModel";
  spec.names = {.base = "transformer.",
                .embedding = "w",
                .block = "h.",
                .attention_norm = "layernorm1",
                .qkv = {"multi_head_attention.Wq", "multi_head_attention.Wk", "multi_head_attention.Wv"},
                .attention_out = "multi_head_attention.dense",
                .mlp_norm = "layernorm2",
                .mlp_up = "ffn.0",
                .mlp_down = "ffn.2",
                .final_norm = "layernorm",
                .head = "lm_head"};
  spec.vocab_size = config.size("vocab_size", 246534);
  spec.hidden_size = config.size("hidden_size", config.size("n_embd", 1280));
  spec.blocks = config.size("num_hidden_layers", config.size("n_layer", 48));
  spec.heads = spec.kv_heads = config.size("num_attention_heads", config.size("n_head", 16));
  spec.head_size = spec.hidden_size / spec.heads;
  if (spec.hidden_size % spec.heads != 0) config.refuse("n_head", "a divisor of n_embd");
  spec.hidden = config.size("dff", 8192);
  spec.max_positions = config.size("max_position_embeddings", config.size("n_positions", 256));
  // The published config allows 50,000 positions, but the model learned from windows of 256.
  spec.trained_length = std::min<int64_t>(spec.max_positions, 256);
  spec.positions = Positions::sinusoidal;
  spec.activation = Activation::relu;
  spec.norm_epsilon = kEpsilon;
  spec.final_norm_epsilon = static_cast<float>(config.positive("layer_norm_epsilon", kEpsilon));
  spec.embedding_scale = std::sqrt(static_cast<float>(spec.hidden_size));
  spec.tied_head = config.flag("tie_word_embeddings", true);
  spec.head_bias = true;
  spec.attention_dropout = false;
  spec.control_codes = true;
  spec.initial_deviation = spec.initial_residual_deviation =
      static_cast<float>(config.positive("initializer_range", 0.02));
  spec.end_tokens = config.tokens("eos_token_id", {});
  return spec;
}

}  // namespace finetune
