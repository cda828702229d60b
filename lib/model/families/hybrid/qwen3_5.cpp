// Qwen3.5's dense models: three gated DeltaNet layers before each layer of gated attention.
#include <algorithm>

#include "backend/recurrence.hpp"
#include "core/error.hpp"
#include "model/families/hybrid/layer_types.hpp"
#include "model/families/llama_like.hpp"

namespace finetune {
namespace {

RecurrentNames delta_net_names() {
  return {.inputs = {{"linear_attn.in_proj_qkv", "attn_qkv"},
                     {"linear_attn.in_proj_z", "attn_gate"},
                     {"linear_attn.in_proj_b", "ssm_beta"},
                     {"linear_attn.in_proj_a", "ssm_alpha"}},
          .convolution = {"linear_attn.conv1d", "ssm_conv1d"},
          .output = {"linear_attn.out_proj", "ssm_out"},
          .output_norm = {"linear_attn.norm", "ssm_norm"},
          .log_rate = {"linear_attn.A_log", "ssm_a"},
          .decay_bias = {"linear_attn.dt_bias", "ssm_dt.bias"}};
}

DeltaNetSpec read_delta_net(const ModelConfig& config, float epsilon) {
  const auto head_size = [&](const char* key) {
    const int64_t size = config.size(key, 128);
    if (size > kMaxDeltaHeadSize)
      config.refuse(key, fmt::format("at most {}, as nothing larger is implemented", kMaxDeltaHeadSize));
    return size;
  };
  const DeltaNetSpec spec{.heads = config.size("linear_num_value_heads", 32),
                          .key_heads = config.size("linear_num_key_heads", 16),
                          .key_size = head_size("linear_key_head_dim"),
                          .value_size = head_size("linear_value_head_dim"),
                          .taps = read_taps(config, "linear_conv_kernel_dim", 4),
                          .epsilon = epsilon};
  if (spec.heads % spec.key_heads != 0) config.refuse("linear_num_key_heads", "a divisor of linear_num_value_heads");
  return spec;
}

GgufSpec describe_for_llama_cpp(const ModelConfig& config, const ModelSpec& spec, const DeltaNetSpec& delta_net) {
  GgufSpec gguf{.architecture = "qwen35"};
  const auto has_attention = [](const LayerSpec& layer) { return !layer.recurrent; };
  const int64_t interval = std::ranges::find_if(spec.layers, has_attention) - spec.layers.begin() + 1;
  gguf.counts["full_attention_interval"] = interval;
  bool regular = interval > 1 && interval <= spec.num_layers();
  for (int64_t index = 0; index < spec.num_layers(); ++index)
    regular = regular && has_attention(spec.layers[index]) == ((index + 1) % interval == 0);
  if (!regular) gguf.unsupported = "layer_types that do not alternate at a fixed interval";
  if (delta_net.key_size != delta_net.value_size)
    gguf.unsupported = "a linear_key_head_dim other than linear_value_head_dim";
  if (config.flag("attention_bias", false)) gguf.unsupported = "attention_bias";
  // Time, height and width take turns. Text has one position on all three, but llama.cpp does not turn a pair that
  // none of them covers, so the sections follow from the number of pairs.
  const auto pairs = narrow<int32_t>(spec.rope().value_or(RopeSpec{}).size / 2);
  gguf.lists["rope.dimension_sections"] = {(pairs + 2) / 3, (pairs + 1) / 3, pairs / 3, 0};
  return gguf;
}

}  // namespace

ModelSpec read_qwen3_5(const ModelConfig& config) {
  ModelSpec spec = read_llama_like(config, "Qwen3_5",
                                   {.vocab_size = 248320,
                                    .intermediate_size = 12288,
                                    .heads = 16,
                                    .kv_heads = 4,
                                    .head_size = 256,
                                    .max_positions = 32768,
                                    .end_tokens = {},
                                    .rotary_share = 0.25});
  spec.final_norm.weight_offset = 1;
  for (LayerSpec& layer : spec.layers) {
    layer.norm = spec.final_norm;
    layer.attention.output_gate = true;
    layer.attention.qkv_bias = layer.attention.output_bias = config.flag("attention_bias", false);
  }
  add_qk_norms(spec);
  const DeltaNetSpec delta_net = read_delta_net(config, spec.final_norm.epsilon);
  const int64_t interval = config.size("full_attention_interval", 4);
  read_layer_types(config, spec, "linear_attention", delta_net,
                   [&](int64_t index) { return (index + 1) % interval == 0; });
  spec.names.recurrent = delta_net_names();
  spec.names.feed_forward.norm.gguf = "post_attention_norm";
  // The layer that drafts further tokens, which transformers does not run either.
  spec.names.carried = {"mtp."};
  spec.gguf = describe_for_llama_cpp(config, spec, delta_net);
  return spec;
}

}  // namespace finetune
