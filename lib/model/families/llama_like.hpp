// What the families that descend from Llama share: RMSNorm, RoPE, grouped queries, SwiGLU, and most keys and names.
#pragma once

#include "model/families/family.hpp"
#include "model/families/rope_config.hpp"

namespace finetune {

// transformers' defaults, where the families differ. These are Llama's.
struct LlamaDefaults {
  int64_t vocab_size = 32000;
  int64_t hidden_size = 4096;
  int64_t intermediate_size = 11008;
  int64_t layers = 32;
  int64_t heads = 32;
  int64_t kv_heads = 0;   // 0 for as many as there are heads
  int64_t head_size = 0;  // 0 for hidden_size / heads
  int64_t max_positions = 2048;
  double rope_theta = 10000;
  bool tied_head = false;
  std::vector<TokenId> end_tokens = {2};
  std::optional<TokenId> padding_token = {};
  double norm_epsilon = 1e-6;
  double rotary_share = 0;  // 0 if the family has no partial_rotary_factor
};

// The layers are all alike, and have no biases. The caller fills in `gguf`.
ModelSpec read_llama_like(const ModelConfig& config, const std::string& family, const LlamaDefaults& defaults);

// The same, but the caller also fills in RoPE and the activation.
ModelSpec read_sizes(const ModelConfig& config, const std::string& family, const LlamaDefaults& defaults);

// Gives every layer the window of sliding_window, where null means none.
void read_window(const ModelConfig& config, ModelSpec& spec, int64_t usual);

// Like the blocks' other norms.
void add_qk_norms(ModelSpec& spec);

// Reads attention_bias and mlp_bias.
void read_biases(const ModelConfig& config, ModelSpec& spec);

}  // namespace finetune
