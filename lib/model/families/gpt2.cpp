#include <cmath>

#include "model/families/family.hpp"

namespace finetune {
namespace {

Activation read_activation(const ModelConfig& config) {
  const std::string name = config.text("activation_function", "gelu_new");
  if (name == "gelu_new" || name == "gelu_pytorch_tanh" || name == "gelu_fast") return Activation::gelu_tanh;
  if (name == "gelu") return Activation::gelu_erf;
  if (name == "relu") return Activation::relu;
  config.refuse("activation_function", "gelu_new, gelu_pytorch_tanh, gelu_fast, gelu or relu");
}

}  // namespace

ModelSpec read_gpt2(const ModelConfig& config) {
  config.only("scale_attn_weights", "true");
  config.only("scale_attn_by_inverse_layer_idx", "false");
  config.only("add_cross_attention", "false");

  ModelSpec spec;
  spec.family = "GPT-2";
  spec.torch_class = "GPT2LMHeadModel";
  spec.names = {.base = "transformer.",
                .embedding = "wte",
                .positions = "wpe",
                .block = "h.",
                .attention_norm = "ln_1",
                .qkv = {"attn.c_attn"},
                .attention_out = "attn.c_proj",
                .mlp_norm = "ln_2",
                .mlp_up = "mlp.c_fc",
                .mlp_down = "mlp.c_proj",
                .final_norm = "ln_f",
                .head = "lm_head"};
  spec.vocab_size = config.size("vocab_size", 50257);
  spec.hidden_size = config.size("hidden_size", config.size("n_embd", 768));
  spec.blocks = config.size("num_hidden_layers", config.size("n_layer", 12));
  spec.heads = spec.kv_heads = config.size("num_attention_heads", config.size("n_head", 12));
  spec.head_size = spec.hidden_size / spec.heads;
  if (spec.hidden_size % spec.heads != 0) config.refuse("n_head", "a divisor of n_embd");
  spec.hidden = config.size("n_inner", 4 * spec.hidden_size);
  spec.max_positions = config.size("max_position_embeddings", config.size("n_positions", 1024));
  spec.trained_length = spec.max_positions;
  spec.activation = read_activation(config);
  spec.norm_epsilon = spec.final_norm_epsilon = static_cast<float>(config.positive("layer_norm_epsilon", 1e-5));
  spec.tied_head = config.flag("tie_word_embeddings", true);
  spec.input_major = true;
  spec.initial_deviation = static_cast<float>(config.positive("initializer_range", 0.02));
  spec.initial_residual_deviation = spec.initial_deviation / std::sqrt(2 * static_cast<float>(spec.blocks));
  spec.end_tokens = config.tokens("eos_token_id", {50256});
  return spec;
}

}  // namespace finetune
