#include "model/families/llama_like.hpp"

#include <nlohmann/json.hpp>

namespace finetune {
namespace {

ModuleNames llama_names() {
  return {.base = "model.",
          .embedding = {"embed_tokens", "token_embd"},
          .block = "layers.",
          .attention = {.norm = {"input_layernorm", "attn_norm"},
                        .inputs = {{"self_attn.q_proj", "attn_q"},
                                   {"self_attn.k_proj", "attn_k"},
                                   {"self_attn.v_proj", "attn_v"}},
                        .output = {"self_attn.o_proj", "attn_output"}},
          .feed_forward = {.norm = {"post_attention_layernorm", "ffn_norm"},
                           .inputs = {{"mlp.gate_proj", "ffn_gate"}, {"mlp.up_proj", "ffn_up"}},
                           .output = {"mlp.down_proj", "ffn_down"}},
          .final_norm = {"norm", "output_norm"},
          .head = {"lm_head", "output"}};
}

// PyTorch counts a negative index from the end.
std::optional<TokenId> read_padding_token(const ModelConfig& config, std::optional<TokenId> usual, int64_t vocab_size) {
  const Json* given = config.find("pad_token_id");
  const Json id = given != nullptr ? *given : usual && !config.is_null("pad_token_id") ? Json(*usual) : Json();
  if (!id.is_number_integer() || id < -vocab_size || id >= vocab_size) return std::nullopt;
  return static_cast<TokenId>((id.get<int64_t>() + vocab_size) % vocab_size);
}

AttentionSpec read_attention(const ModelConfig& config, const LlamaDefaults& defaults, const ModelSpec& spec) {
  const int64_t heads = config.size("num_attention_heads", defaults.heads);
  const bool own_kv_heads = defaults.kv_heads == 0 || config.is_null("num_key_value_heads");
  const int64_t kv_heads = config.size("num_key_value_heads", own_kv_heads ? heads : defaults.kv_heads);
  const int64_t head_size =
      config.size("head_dim", defaults.head_size > 0 ? defaults.head_size : spec.hidden_size / heads);
  if (heads % kv_heads != 0) config.refuse("num_key_value_heads", "a divisor of num_attention_heads");
  if (head_size == 0 || head_size % 2 != 0) config.refuse("head_dim", "even, for RoPE to pair its elements");
  return {.heads = heads, .kv_heads = kv_heads, .head_size = head_size};
}

}  // namespace

ModelSpec read_llama_like(const ModelConfig& config, const std::string& family, const LlamaDefaults& defaults) {
  config.only("hidden_act", "\"silu\"");
  ModelSpec spec = read_sizes(config, family, defaults);
  const RopeSpec rope = read_rope(
      config, rope_section(config),
      {spec.layers.front().attention.head_size, spec.max_positions, defaults.rope_theta, defaults.rotary_share});
  for (LayerSpec& layer : spec.layers) {
    layer.attention.rope = rope;
    layer.feed_forward.activation = Activation::silu;
  }
  // Qwen's guide to long texts adds YaRN and leaves max_position_embeddings as it was.
  if (rope.kind == RopeKind::yarn) {
    const double stretched = std::min(rope.factor * static_cast<double>(rope.original_context), 0x1p21);
    spec.max_positions = std::max(spec.max_positions, static_cast<int64_t>(stretched));
  }
  return spec;
}

void read_window(const ModelConfig& config, ModelSpec& spec, int64_t usual) {
  const int64_t window = config.is_null("sliding_window") ? 0 : config.size("sliding_window", usual);
  for (LayerSpec& layer : spec.layers) layer.attention.window = window;
}

ModelSpec read_sizes(const ModelConfig& config, const std::string& family, const LlamaDefaults& defaults) {
  ModelSpec spec{.family = family, .torch_class = family + "ForCausalLM", .names = llama_names()};
  spec.vocab_size = config.size("vocab_size", defaults.vocab_size);
  spec.hidden_size = config.size("hidden_size", defaults.hidden_size);
  spec.max_positions = spec.trained_length = config.size("max_position_embeddings", defaults.max_positions);
  spec.final_norm = {NormKind::rms, static_cast<float>(config.positive("rms_norm_eps", defaults.norm_epsilon))};
  const LayerSpec layer{
      spec.final_norm,
      read_attention(config, defaults, spec),
      {.intermediate_size = config.size("intermediate_size", defaults.intermediate_size), .gated = true}};
  spec.layers.assign(read_layer_count(config, defaults.layers), layer);
  spec.tied_head = config.flag("tie_word_embeddings", defaults.tied_head);
  spec.init_std = spec.residual_init_std = static_cast<float>(config.positive("initializer_range", 0.02));
  spec.end_tokens = config.tokens("eos_token_id", defaults.end_tokens);
  spec.padding_token = read_padding_token(config, defaults.padding_token, spec.vocab_size);
  return spec;
}

void add_qk_norms(ModelSpec& spec) {
  for (LayerSpec& layer : spec.layers) layer.attention.qk_norm = layer.norm;
  spec.names.query_norm = {"self_attn.q_norm", "attn_q_norm"};
  spec.names.key_norm = {"self_attn.k_norm", "attn_k_norm"};
}

void read_biases(const ModelConfig& config, ModelSpec& spec) {
  for (LayerSpec& layer : spec.layers) {
    layer.attention.qkv_bias = layer.attention.output_bias = config.flag("attention_bias", false);
    layer.feed_forward.bias = config.flag("mlp_bias", false);
  }
}

}  // namespace finetune
