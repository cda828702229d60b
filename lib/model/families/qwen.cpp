// Qwen2 and 2.5, which give q, k and v a bias, and Qwen3, which normalises queries and keys instead.
#include "model/families/llama_like.hpp"

namespace finetune {
namespace {

ModelSpec read_qwen(const ModelConfig& config, const std::string& family, int64_t head_size) {
  // Qwen can give some of its layers a window, which none of its published models does.
  config.only("use_sliding_window", "false");
  config.only_each("layer_types", "\"full_attention\"");
  return read_llama_like(config, family,
                         {.vocab_size = 151936,
                          .intermediate_size = 22016,
                          .kv_heads = 32,
                          .head_size = head_size,
                          .max_positions = 32768,
                          .end_tokens = {}});
}

}  // namespace

ModelSpec read_qwen2(const ModelConfig& config) {
  ModelSpec spec = read_qwen(config, "Qwen2", /*head_size=*/0);
  for (LayerSpec& layer : spec.layers) layer.attention.qkv_bias = true;
  spec.gguf.architecture = "qwen2";
  if (spec.layers.front().attention.query_size() != spec.hidden_size) {
    spec.gguf.unsupported = "a head_dim other than hidden_size / num_attention_heads";
  }
  return spec;
}

ModelSpec read_qwen3(const ModelConfig& config) {
  ModelSpec spec = read_qwen(config, "Qwen3", /*head_size=*/128);
  const bool bias = config.flag("attention_bias", false);
  for (LayerSpec& layer : spec.layers) {
    layer.attention.qkv_bias = layer.attention.output_bias = bias;
    layer.attention.qk_norm = layer.norm;
  }
  spec.names.query_norm = {"self_attn.q_norm", "attn_q_norm"};
  spec.names.key_norm = {"self_attn.k_norm", "attn_k_norm"};
  spec.gguf = {.architecture = "qwen3", .unsupported = bias ? "attention_bias" : ""};
  return spec;
}

}  // namespace finetune
