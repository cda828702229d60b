// Qwen2 and 2.5, which give q, k and v a bias, and Qwen3, which normalises queries and keys instead. The text models of
// Qwen-VL differ only in their defaults.
#include "model/families/llama_like.hpp"

namespace finetune {
namespace {

LlamaDefaults qwen_defaults(int64_t head_size) {
  return {.vocab_size = 151936,
          .intermediate_size = 22016,
          .kv_heads = 32,
          .head_size = head_size,
          .max_positions = 32768,
          .end_tokens = {}};
}

ModelSpec read_qwen(const ModelConfig& config, const std::string& family, const LlamaDefaults& defaults) {
  // Qwen can give some of its layers a window, which none of its published models does.
  config.only("use_sliding_window", "false");
  config.only_each("layer_types", "\"full_attention\"");
  return read_llama_like(config, family, defaults);
}

ModelSpec read_second(const ModelConfig& config, const LlamaDefaults& defaults, const std::string& architecture) {
  ModelSpec spec = read_qwen(config, "Qwen2", defaults);
  for (LayerSpec& layer : spec.layers) layer.attention.qkv_bias = true;
  spec.gguf.architecture = architecture;
  if (spec.layers.front().attention.query_size() != spec.hidden_size) {
    spec.gguf.unsupported = "a head_dim other than hidden_size / num_attention_heads";
  }
  return spec;
}

ModelSpec read_third(const ModelConfig& config, const LlamaDefaults& defaults, const std::string& architecture) {
  ModelSpec spec = read_qwen(config, "Qwen3", defaults);
  const bool bias = config.flag("attention_bias", false);
  for (LayerSpec& layer : spec.layers) layer.attention.qkv_bias = layer.attention.output_bias = bias;
  add_qk_norms(spec);
  spec.gguf = {.architecture = architecture, .unsupported = bias ? "attention_bias" : ""};
  return spec;
}

}  // namespace

ModelSpec read_qwen2(const ModelConfig& config) { return read_second(config, qwen_defaults(0), "qwen2"); }

ModelSpec read_qwen3(const ModelConfig& config) { return read_third(config, qwen_defaults(128), "qwen3"); }

ModelSpec read_qwen2_vl(const ModelConfig& config) {
  ModelSpec spec = read_second(config,
                               {.vocab_size = 152064,
                                .hidden_size = 8192,
                                .intermediate_size = 29568,
                                .layers = 80,
                                .heads = 64,
                                .kv_heads = 8,
                                .max_positions = 32768,
                                .rope_theta = 1e6,
                                .end_tokens = {151645},
                                .norm_epsilon = 1e-5},
                               "qwen2vl");
  spec.gguf.lists["rope.dimension_sections"] = read_rope_sections(config, {16, 24, 24});
  return spec;
}

ModelSpec read_qwen3_vl(const ModelConfig& config) {
  LlamaDefaults defaults = qwen_defaults(128);
  defaults.max_positions = 128000;
  defaults.rope_theta = 5e5;
  ModelSpec spec = read_third(config, defaults, "qwen3vl");
  spec.gguf.lists["rope.dimension_sections"] = read_rope_sections(config, {24, 20, 20});
  return spec;
}

}  // namespace finetune
