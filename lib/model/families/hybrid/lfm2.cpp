// LFM2 and 2.5: most layers mix tokens by a gated short convolution, and the others have Qwen3's attention.
#include <algorithm>

#include "model/families/hybrid/layer_types.hpp"
#include "model/families/llama_like.hpp"

namespace finetune {
namespace {

void rename_for_lfm2(ModuleNames& names) {
  names.attention.norm.hf = "operator_norm";
  names.attention.output.hf = "self_attn.out_proj";
  names.query_norm = {"self_attn.q_layernorm", "attn_q_norm"};
  names.key_norm = {"self_attn.k_layernorm", "attn_k_norm"};
  names.feed_forward.norm.hf = "ffn_norm";
  names.feed_forward.inputs = {{"feed_forward.w1", "ffn_gate"}, {"feed_forward.w3", "ffn_up"}};
  names.feed_forward.output.hf = "feed_forward.w2";
  names.final_norm = {"embedding_norm", "token_embd_norm"};
  names.recurrent = {.inputs = {{"conv.in_proj", "shortconv.in_proj"}},
                     .convolution = {"conv.conv", "shortconv.conv"},
                     .output = {"conv.out_proj", "shortconv.out_proj"}};
}

int64_t read_adjusted_width(const ModelConfig& config, int64_t intermediate_size) {
  const int64_t stated = config.size("block_ff_dim", intermediate_size);
  if (!config.flag("block_auto_adjust_ff_dim", true)) return stated;
  const int64_t two_thirds = 2 * stated / 3;
  const double scaled = config.positive("block_ffn_dim_multiplier", 1) * static_cast<double>(two_thirds);
  if (scaled < 1 || scaled > 1e7) config.refuse("block_ffn_dim_multiplier", "one that leaves the MLP a sensible width");
  if (config.is_null("block_ffn_dim_multiplier")) return two_thirds;
  return round_up(static_cast<int64_t>(scaled), config.size("block_multiple_of", 256));
}

}  // namespace

ModelSpec read_lfm2(const ModelConfig& config) {
  ModelSpec spec = read_llama_like(config, "Lfm2",
                                   {.vocab_size = 65536,
                                    .hidden_size = 2560,
                                    .intermediate_size = 12288,
                                    .kv_heads = 8,
                                    .max_positions = 128000,
                                    .rope_theta = 1e6,
                                    .tied_head = true,
                                    .padding_token = 0});
  spec.family = "LFM2";
  rename_for_lfm2(spec.names);
  spec.tied_head = config.flag("tie_embedding", spec.tied_head);
  spec.final_norm.epsilon = static_cast<float>(config.positive("norm_eps", 1e-5));
  for (LayerSpec& layer : spec.layers) {
    layer.attention.qk_norm = layer.norm = spec.final_norm;
    layer.feed_forward.intermediate_size = read_adjusted_width(config, layer.feed_forward.intermediate_size);
  }
  const ConvolutionSpec convolution{read_taps(config, "conv_L_cache", 3), config.flag("conv_bias", false)};
  const std::vector<TokenId> listed = config.tokens("full_attn_idxs", {});
  read_layer_types(config, spec, "conv", convolution, [&](int64_t index) {
    return !config.has("full_attn_idxs") || std::ranges::count(listed, index) > 0;
  });
  spec.gguf = {.architecture = "lfm2", .unsupported = convolution.bias ? "conv_bias" : ""};
  return spec;
}

}  // namespace finetune
