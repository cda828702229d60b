// GPT-2.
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

ModuleNames gpt2_names() {
  return {.base = "transformer.",
          .embedding = {"wte", "token_embd"},
          .positions = {"wpe", "position_embd"},
          .block = "h.",
          .attention = {.norm = {"ln_1", "attn_norm"},
                        .inputs = {{"attn.c_attn", "attn_qkv"}},
                        .output = {"attn.c_proj", "attn_output"}},
          .feed_forward = {.norm = {"ln_2", "ffn_norm"},
                           .inputs = {{"mlp.c_fc", "ffn_up"}},
                           .output = {"mlp.c_proj", "ffn_down"}},
          .final_norm = {"ln_f", "output_norm"},
          .head = {"lm_head", "output"}};
}

}  // namespace

ModelSpec read_gpt2(const ModelConfig& config) {
  config.only("scale_attn_weights", "true");
  config.only("scale_attn_by_inverse_layer_idx", "false");
  config.only("add_cross_attention", "false");

  ModelSpec spec{.family = "GPT-2", .torch_class = "GPT2LMHeadModel", .names = gpt2_names()};
  spec.vocab_size = config.size("vocab_size", 50257);
  spec.hidden_size = config.size("hidden_size", config.size("n_embd", 768));
  spec.max_positions = spec.trained_length = config.size("max_position_embeddings", config.size("n_positions", 1024));
  spec.position_embedding = PositionEmbedding::learned;
  spec.final_norm = {NormKind::layer, static_cast<float>(config.positive("layer_norm_epsilon", 1e-5))};

  const int64_t heads = config.size("num_attention_heads", config.size("n_head", 12));
  if (spec.hidden_size % heads != 0) config.refuse("n_head", "a divisor of n_embd");
  const Activation activation = read_activation(config);
  const LayerSpec layer{
      spec.final_norm,
      {.heads = heads, .kv_heads = heads, .head_size = spec.hidden_size / heads, .qkv_bias = true, .output_bias = true},
      {.intermediate_size = config.size("n_inner", 4 * spec.hidden_size), .activation = activation, .bias = true}};
  spec.layers.assign(read_layer_count(config, config.size("n_layer", 12)), layer);

  spec.tied_head = config.flag("tie_word_embeddings", true);
  spec.input_major = true;
  spec.init_std = static_cast<float>(config.positive("initializer_range", 0.02));
  spec.residual_init_std = spec.init_std / std::sqrt(2 * static_cast<float>(spec.num_layers()));
  spec.end_tokens = config.tokens("eos_token_id", {50256});
  spec.gguf = {.architecture = "gpt2", .unsupported = activation == Activation::relu ? "activation_function relu" : ""};
  return spec;
}

}  // namespace finetune
