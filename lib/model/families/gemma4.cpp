// Gemma 4's dense models. Global layers have wider heads, and may use their keys as values. The last layers may take
// the keys and values of earlier ones, and the small models have per-layer embeddings.
#include <algorithm>
#include <charconv>

#include "model/families/gemma_like.hpp"

namespace finetune {
namespace {

// The published files describe the global layers, and transformers saves what differs for each layer.
void read_heads(const ModelConfig& config, ModelSpec& spec) {
  const bool keys_as_values = config.flag("attention_k_eq_v", false);
  const bool listed = config.has("per_layer_config") || config.is_null("per_layer_config");
  for (LayerSpec& layer : spec.layers) {
    AttentionSpec& attention = layer.attention;
    attention.values_are_keys = keys_as_values && attention.window == 0;
    if (listed || attention.window > 0) continue;
    attention.head_size = config.size("global_head_dim", 512);
    if (keys_as_values) attention.kv_heads = config.size("num_global_key_value_heads", attention.kv_heads);
  }
  const ModelConfig layers = config.section("per_layer_config");
  for (const std::string& key : layers.keys()) {
    size_t index = SIZE_MAX;
    std::from_chars(key.data(), key.data() + key.size(), index);
    if (index >= spec.layers.size()) layers.refuse(key, "under the number of a layer");
    const ModelConfig own = layers.section(key);
    for (const std::string& setting : own.keys()) {
      if (setting != "head_dim" && setting != "num_key_value_heads") own.only(setting, "null");
    }
    AttentionSpec& attention = spec.layers[index].attention;
    attention.head_size = own.size("head_dim", attention.head_size);
    attention.kv_heads = own.size("num_key_value_heads", attention.kv_heads);
  }
  for (const LayerSpec& layer : spec.layers) {
    const AttentionSpec& attention = layer.attention;
    const auto first_of_kind =
        std::ranges::find(spec.layers, attention.window, [](const LayerSpec& other) { return other.attention.window; });
    const AttentionSpec& like = first_of_kind->attention;
    if (attention.heads % attention.kv_heads != 0 || attention.head_size % 2 != 0 ||
        attention.head_size != like.head_size || attention.kv_heads != like.kv_heads) {
      config.refuse(listed                         ? "per_layer_config"
                    : attention.head_size % 2 != 0 ? "global_head_dim"
                                                   : "num_global_key_value_heads",
                    "such that layers of a kind are alike, with heads of even size that the key heads divide");
    }
  }
}

// A layer takes those of the last layer of its kind that has its own.
void read_shared_kv(const ModelConfig& config, ModelSpec& spec) {
  constexpr const char* kKey = "num_kv_shared_layers";
  const int64_t first = spec.num_layers() - config.count(kKey, 0);
  if (first < 1) config.refuse(kKey, "less than num_hidden_layers");
  for (int64_t index = first; index < spec.num_layers(); ++index) {
    LayerSpec& layer = spec.layers[index];
    int64_t source = first - 1;
    while (source >= 0 && spec.layers[source].attention.window != layer.attention.window) --source;
    if (source < 0) config.refuse(kKey, "small enough to leave a layer of each kind its own keys and values");
    layer.attention.kv_source = source;
    spec.layers[source].attention.shares_kv = true;
    if (config.flag("use_double_wide_mlp", false)) layer.feed_forward.intermediate_size *= 2;
    if (source != first - (layer.attention.window > 0 ? 2 : 1)) spec.gguf.unsupported = "this num_kv_shared_layers";
    // The published files have weights for these, which nothing uses.
    for (const char* unused : {"k_", "v_"})
      spec.names.carried.push_back(spec.names.block + std::to_string(index) + ".self_attn." + unused);
  }
  spec.gguf.counts["attention.shared_kv_layers"] = spec.num_layers() - first;
}

ModelSpec read_dense(const ModelConfig& given, const std::string& family, const GemmaDefaults& defaults) {
  const ModelConfig config = given.with_defaults(R"({"rope_parameters": {"sliding_attention": {"rope_theta": 1e4},
      "full_attention": {"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 1e6}}})");
  ModelSpec spec = read_gemma_like(config, family, defaults);
  spec.layers.back().attention.window = 0;
  add_qk_norms(spec);
  read_heads(config, spec);
  read_shared_kv(config, spec);
  for (LayerSpec& layer : spec.layers) {
    AttentionSpec& attention = layer.attention;
    const char* kind = attention.window > 0 ? "sliding_attention" : "full_attention";
    const ModelConfig rope = config.section("rope_parameters").section(kind);
    attention.rope =
        read_rope({}, rope, {attention.head_size, spec.max_positions, rope.positive("rope_theta", std::nullopt)});
    attention.scale = 1;
    attention.value_norm = layer.stream_scalar = true;
    spec.gguf.lists["attention.sliding_window_pattern"].push_back(attention.window > 0 ? 1 : 0);
    if (attention.window == 0 && attention.rope->kind != RopeKind::proportional)
      spec.gguf.unsupported = "a rope_type other than proportional for full attention";
    // llama.cpp needs these even if no layer has a window.
    for (const char* key : {"attention.key_length_swa", "attention.value_length_swa", "rope.dimension_count_swa"}) {
      if (attention.window > 0 || !spec.gguf.counts.contains(key)) spec.gguf.counts[key] = attention.head_size;
    }
  }
  spec.names.stream_scalar = {"layer_scalar", "layer_output_scale"};
  spec.gguf.architecture = "gemma4";
  spec.gguf.rope_divisors = true;
  spec.gguf.counts.try_emplace("attention.sliding_window", defaults.window);
  spec.gguf.counts["embedding_length_per_layer_input"] = 0;
  return spec;
}

}  // namespace

ModelSpec read_gemma4(const ModelConfig& config) {
  ModelSpec spec =
      read_dense(config, "Gemma4", {.vocab_size = 262144, .layers = 30, .window = 512, .weight_offset = 0});
  spec.per_layer_size =
      config.is_null("hidden_size_per_layer_input") ? 0 : config.count("hidden_size_per_layer_input", 256);
  if (spec.per_layer_size > 0 && config.size("vocab_size_per_layer_input", 262144) != spec.vocab_size)
    config.refuse("vocab_size_per_layer_input", "equal to vocab_size");
  spec.names.per_layer = {.embedding = {"embed_tokens_per_layer", "per_layer_token_embd"},
                          .projection = {"per_layer_model_projection", "per_layer_model_proj"},
                          .norm = {"per_layer_projection_norm", "per_layer_proj_norm"},
                          .branch = {.inputs = {{"per_layer_input_gate", "inp_gate"}},
                                     .output = {"per_layer_projection", "proj"},
                                     .output_norm = {"post_per_layer_input_norm", "post_norm"}}};
  spec.gguf.counts["embedding_length_per_layer_input"] = spec.per_layer_size;
  return spec;
}

ModelSpec read_gemma4_unified(const ModelConfig& config) {
  return read_dense(config, "Gemma4Unified",
                    {.vocab_size = 262144, .layers = 30, .max_positions = 262144, .window = 1024, .weight_offset = 0});
}

}  // namespace finetune
