// Llama, and the families that differ from it by a few switches.
#include <nlohmann/json.hpp>
#include <set>

#include "model/families/family.hpp"

namespace finetune {
namespace {

// transformers' defaults, where the families differ.
struct Defaults {
  int64_t vocabulary;
  int64_t hidden;
  int64_t kv_heads;   // 0 for as many as there are heads
  int64_t head_size;  // 0 for width / heads
  int64_t context;
  std::vector<TokenId> end_tokens;
};

// transformers 4 writes rope_theta and rope_scaling; 5 puts both in rope_parameters.
void read_rope(const ModelConfig& config, ModelSpec& spec) {
  const bool scaled = !config.section("rope_scaling").keys().empty();
  const ModelConfig rope = config.section(scaled ? "rope_scaling" : "rope_parameters");
  spec.positions = Positions::rotary;
  spec.rope_theta = rope.positive("rope_theta", config.positive("rope_theta", 10000));
  for (const ModelConfig* holder : {&config, &rope}) holder->only("partial_rotary_factor", "1");
  config.only("rope_interleaved", "false");

  const std::string key = rope.has("rope_type") ? "rope_type" : "type";
  const std::string type = rope.text(key, "default");
  if (type != "default" && type != "linear" && type != "llama3") {
    rope.refuse(key, "a RoPE scaling that is implemented: llama3 or linear");
  }
  const std::set<std::string> known{"rope_type",        "type",
                                    "rope_theta",       "partial_rotary_factor",
                                    "factor",           "low_freq_factor",
                                    "high_freq_factor", "original_max_position_embeddings"};
  for (const std::string& setting : rope.keys()) {
    if (!known.contains(setting)) rope.only(setting, "null");
  }
  if (type == "default") return;
  RopeScaling& scaling = spec.rope_scaling;
  scaling.factor = rope.positive("factor", std::nullopt);
  if (type == "linear") return;
  scaling.low_frequency_factor = rope.positive("low_freq_factor", std::nullopt);
  scaling.high_frequency_factor = rope.positive("high_freq_factor", std::nullopt);
  scaling.original_context = config.size("original_max_position_embeddings",
                                         rope.size("original_max_position_embeddings", spec.max_positions));
  if (scaling.high_frequency_factor <= scaling.low_frequency_factor)
    rope.refuse("high_freq_factor", "above low_freq_factor");
}

// PyTorch counts a negative index from the end.
std::optional<TokenId> read_padding_token(const ModelConfig& config, int64_t vocabulary) {
  const Json* id = config.find("pad_token_id");
  if (id == nullptr || !id->is_number_integer() || *id < -vocabulary || *id >= vocabulary) return std::nullopt;
  return static_cast<TokenId>((id->get<int64_t>() + vocabulary) % vocabulary);
}

ModelSpec read_shared(const ModelConfig& config, const std::string& family, const Defaults& defaults) {
  config.only("hidden_act", "\"silu\"");
  ModelSpec spec;
  spec.family = family;
  spec.torch_class = family + "ForCausalLM";
  spec.names = {.base = "model.",
                .embedding = "embed_tokens",
                .block = "layers.",
                .attention_norm = "input_layernorm",
                .qkv = {"self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"},
                .attention_out = "self_attn.o_proj",
                .mlp_norm = "post_attention_layernorm",
                .mlp_gate = "mlp.gate_proj",
                .mlp_up = "mlp.up_proj",
                .mlp_down = "mlp.down_proj",
                .final_norm = "norm",
                .head = "lm_head"};
  spec.vocab_size = config.size("vocab_size", defaults.vocabulary);
  spec.hidden_size = config.size("hidden_size", 4096);
  spec.blocks = config.size("num_hidden_layers", 32);
  spec.heads = config.size("num_attention_heads", 32);
  const bool own_kv_heads = defaults.kv_heads == 0 || config.is_null("num_key_value_heads");
  spec.kv_heads = config.size("num_key_value_heads", own_kv_heads ? spec.heads : defaults.kv_heads);
  spec.head_size = config.size("head_dim", defaults.head_size > 0 ? defaults.head_size : spec.hidden_size / spec.heads);
  if (spec.heads % spec.kv_heads != 0) config.refuse("num_key_value_heads", "a divisor of num_attention_heads");
  if (spec.head_size == 0 || spec.head_size % 2 != 0) config.refuse("head_dim", "even, for RoPE to pair its elements");
  spec.hidden = config.size("intermediate_size", defaults.hidden);
  spec.max_positions = spec.trained_length = config.size("max_position_embeddings", defaults.context);
  read_rope(config, spec);
  spec.norm = NormKind::rms;
  spec.norm_epsilon = spec.final_norm_epsilon = static_cast<float>(config.positive("rms_norm_eps", 1e-6));
  spec.tied_head = config.flag("tie_word_embeddings", false);
  spec.qkv_bias = spec.attention_out_bias = spec.mlp_bias = false;
  spec.initial_deviation = spec.initial_residual_deviation =
      static_cast<float>(config.positive("initializer_range", 0.02));
  spec.end_tokens = config.tokens("eos_token_id", defaults.end_tokens);
  spec.padding_token = read_padding_token(config, spec.vocab_size);
  return spec;
}

// Qwen can give some of its blocks a window, which none of its published models does.
void require_full_attention(const ModelConfig& config) {
  config.only("use_sliding_window", "false");
  config.only_each("layer_types", "\"full_attention\"");
}

}  // namespace

ModelSpec read_llama(const ModelConfig& config) {
  config.only_each("layer_types", "\"full_attention\"");
  ModelSpec spec = read_shared(config, "Llama", {32000, 11008, 0, 0, 2048, {2}});
  spec.qkv_bias = spec.attention_out_bias = config.flag("attention_bias", false);
  spec.mlp_bias = config.flag("mlp_bias", false);
  return spec;
}

ModelSpec read_mistral(const ModelConfig& config) {
  config.only("layer_types", "null");
  ModelSpec spec = read_shared(config, "Mistral", {32000, 14336, 8, 0, 131072, {2}});
  spec.window = config.is_null("sliding_window") ? 0 : config.size("sliding_window", 4096);
  return spec;
}

ModelSpec read_qwen2(const ModelConfig& config) {
  require_full_attention(config);
  ModelSpec spec = read_shared(config, "Qwen2", {151936, 22016, 32, 0, 32768, {}});
  spec.qkv_bias = true;
  return spec;
}

ModelSpec read_qwen3(const ModelConfig& config) {
  require_full_attention(config);
  ModelSpec spec = read_shared(config, "Qwen3", {151936, 22016, 32, 128, 32768, {}});
  spec.qkv_bias = spec.attention_out_bias = config.flag("attention_bias", false);
  spec.names.query_norm = "self_attn.q_norm";
  spec.names.key_norm = "self_attn.k_norm";
  return spec;
}

}  // namespace finetune
