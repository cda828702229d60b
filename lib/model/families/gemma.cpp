// Gemma 2 and 3, and what Gemma 4 has in common with them.
#include <cmath>
#include <nlohmann/json.hpp>

#include "model/families/gemma_like.hpp"

namespace finetune {
namespace {

void read_layer_windows(const ModelConfig& config, const GemmaDefaults& defaults, ModelSpec& spec) {
  read_window(config, spec, defaults.window);
  const std::vector<std::string> types = config.texts("layer_types");
  if (config.has("layer_types") && types.size() != spec.layers.size())
    config.refuse("layer_types", "one for each layer");
  for (int64_t index = 0; index < spec.num_layers(); ++index) {
    const bool sliding = types.empty() ? (index + 1) % defaults.period != 0 : types[index] == "sliding_attention";
    if (!types.empty() && !sliding && types[index] != "full_attention")
      config.refuse("layer_types", "sliding_attention or full_attention throughout");
    int64_t& window = spec.layers[index].attention.window;
    if (sliding && window == 0) config.refuse("sliding_window", "a whole number, since some layers have a window");
    if (sliding) spec.gguf.counts["attention.sliding_window"] = window;
    if (!sliding) window = 0;
  }
}

// llama.cpp works the scale out from the sizes, in another way for the 27B model, which it knows by its layers. It
// also has a period of its own for the windows.
void read_score_scale(const ModelConfig& config, ModelSpec& spec, int64_t layers_of_27b, int64_t period) {
  const double scalar = config.positive("query_pre_attn_scalar", 256);
  for (int64_t index = 0; index < spec.num_layers(); ++index) {
    AttentionSpec& attention = spec.layers[index].attention;
    attention.scale = static_cast<float>(1 / std::sqrt(scalar));
    const int64_t assumed =
        spec.num_layers() == layers_of_27b ? spec.hidden_size / attention.heads : attention.head_size;
    if (scalar != static_cast<double>(assumed)) spec.gguf.unsupported = "this query_pre_attn_scalar";
    if ((attention.window == 0) != ((index + 1) % period == 0)) spec.gguf.unsupported = "these layer_types";
  }
}

}  // namespace

float read_softcap(const ModelConfig& config, const std::string& key, double usual) {
  return config.is_null(key) ? 0 : static_cast<float>(config.positive(key, usual));
}

ModelSpec read_gemma_like(const ModelConfig& config, const std::string& family, const GemmaDefaults& defaults) {
  config.only("hidden_activation", "\"gelu_pytorch_tanh\"");
  // Text is causal even where images are not.
  if (const Json* both_ways = config.find("use_bidirectional_attention");
      both_ways != nullptr && *both_ways != "vision")
    config.only("use_bidirectional_attention", "false");
  ModelSpec spec = read_sizes(config, family,
                              {.vocab_size = defaults.vocab_size,
                               .hidden_size = 2304,
                               .intermediate_size = 9216,
                               .layers = defaults.layers,
                               .heads = 8,
                               .kv_heads = 4,
                               .head_size = 256,
                               .max_positions = defaults.max_positions,
                               .tied_head = true,
                               .end_tokens = {1},
                               .padding_token = 0});
  spec.embedding_scale = static_cast<float>(std::sqrt(static_cast<double>(spec.hidden_size)));
  spec.logit_softcap = read_softcap(config, "final_logit_softcapping", defaults.logit_softcap);
  spec.final_norm.weight_offset = defaults.weight_offset;
  const bool bias = config.flag("attention_bias", false);
  for (LayerSpec& layer : spec.layers) {
    layer.norm = spec.final_norm;
    layer.output_norms = true;
    layer.attention.qkv_bias = layer.attention.output_bias = bias;
    layer.feed_forward.activation = Activation::gelu_tanh;
  }
  spec.names.attention.output_norm = {"post_attention_layernorm", "post_attention_norm"};
  spec.names.feed_forward.norm.hf = "pre_feedforward_layernorm";
  spec.names.feed_forward.output_norm = {"post_feedforward_layernorm", "post_ffw_norm"};
  spec.gguf = {.has_window = true,
               .numbers = {{"final_logit_softcapping", spec.logit_softcap}},
               .unsupported = bias ? "attention_bias" : ""};
  read_layer_windows(config, defaults, spec);
  return spec;
}

ModelSpec read_gemma2(const ModelConfig& config) {
  ModelSpec spec = read_gemma_like(config, "Gemma2",
                                   {.vocab_size = 256000, .max_positions = 8192, .period = 2, .logit_softcap = 30});
  read_score_scale(config, spec, 46, 2);
  const float softcap = read_softcap(config, "attn_logit_softcapping", 50);
  for (LayerSpec& layer : spec.layers) {
    layer.attention.softcap = softcap;
    layer.attention.rope =
        read_rope(config, rope_section(config), {layer.attention.head_size, spec.max_positions, 1e4});
  }
  spec.gguf.architecture = "gemma2";
  spec.gguf.numbers["attn_logit_softcapping"] = softcap;
  if (softcap == 0 || spec.logit_softcap == 0) spec.gguf.unsupported = "no soft-capping";
  if (!spec.tied_head) spec.gguf.unsupported = "a head of its own";
  return spec;
}

ModelSpec read_gemma3(const ModelConfig& config) {
  ModelSpec spec =
      read_gemma_like(config, "Gemma3", {.vocab_size = 262208, .period = config.size("sliding_window_pattern", 6)});
  read_score_scale(config, spec, 62, 6);
  add_qk_norms(spec);
  // rope_theta and rope_scaling are only the global layers'.
  const ModelConfig by_type = config.section("rope_parameters");
  const ModelConfig global = config.section("rope_scaling").with_defaults(by_type.section("full_attention"));
  for (LayerSpec& layer : spec.layers) {
    const bool local = layer.attention.window > 0;
    const double theta = local ? config.positive("rope_local_base_freq", 1e4) : config.positive("rope_theta", 1e6);
    layer.attention.rope = read_rope({}, local ? by_type.section("sliding_attention") : global,
                                     {layer.attention.head_size, spec.max_positions, theta});
  }
  spec.gguf.architecture = "gemma3";
  return spec;
}

// Beside a vision tower, transformers does not cap the logits.
ModelSpec read_gemma3_with_vision(const ModelConfig& config) {
  ModelSpec spec = read_gemma3(config);
  spec.logit_softcap = 0;
  spec.gguf.numbers.erase("final_logit_softcapping");
  return spec;
}

}  // namespace finetune
