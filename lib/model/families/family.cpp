#include "model/families/family.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "core/error.hpp"

namespace finetune {

// Each is defined in the file of its family's name.
using FamilyReader = ModelSpec(const ModelConfig&);
FamilyReader read_gpt2, read_ctrl, read_llama, read_mistral, read_ministral3, read_smollm3, read_granite, read_phi3;
FamilyReader read_qwen2, read_qwen3, read_qwen2_vl, read_qwen3_vl;
FamilyReader read_gemma2, read_gemma3, read_gemma3_with_vision, read_gemma4, read_gemma4_unified;
FamilyReader read_lfm2, read_qwen3_5;

namespace {

constexpr int64_t kMaxLayers = 1024;

struct Family {
  const char* model_type;
  FamilyReader* read;
};

constexpr Family kFamilies[] = {
    {"gpt2", read_gpt2},
    {"ctrl", read_ctrl},
    {"llama", read_llama},
    {"mistral", read_mistral},
    {"ministral3", read_ministral3},
    {"qwen2", read_qwen2},
    {"qwen3", read_qwen3},
    {"smollm3", read_smollm3},
    {"granite", read_granite},
    {"phi3", read_phi3},
    {"gemma2", read_gemma2},
    {"gemma3_text", read_gemma3},
    {"gemma4_text", read_gemma4},
    {"gemma4_unified_text", read_gemma4_unified},
    {"lfm2", read_lfm2},
    {"qwen3_5_text", read_qwen3_5},
};

// Only this family leaves the choice of its text model to the file.
ModelSpec read_mistral3(const ModelConfig& text) {
  if (text.text("model_type", "mistral") == "ministral3") return read_ministral3(text);
  text.only("model_type", "\"mistral\"");
  return read_mistral(text);
}

// A text model with towers for images or sound, which are carried along unchanged.
struct MultimodalFamily {
  const char* model_type;
  const char* name;
  FamilyReader* read_text;
  bool tied_head;
  bool older_form = false;  // its text model's keys may stand at the top, and may say that the head is tied
};

constexpr MultimodalFamily kMultimodalFamilies[] = {
    {"gemma3", "Gemma3", read_gemma3_with_vision, true},
    {"gemma4", "Gemma4", read_gemma4, true},
    {"gemma4_unified", "Gemma4Unified", read_gemma4_unified, true},
    {"mistral3", "Mistral3", read_mistral3, true},
    {"qwen2_vl", "Qwen2VL", read_qwen2_vl, false, true},
    {"qwen2_5_vl", "Qwen2_5_VL", read_qwen2_vl, false, true},
    {"qwen3_vl", "Qwen3VL", read_qwen3_vl, false},
    {"qwen3_5", "Qwen3_5", read_qwen3_5, false},
};

// These come first, because they say more than that the architecture is unknown.
void refuse_experts_and_quantised(const ModelConfig& config) {
  if (config.has("quantization_config")) {
    config.refuse("quantization_config", "absent, as quantised checkpoints are not read",
                  "use the model's 16-bit weights, which lora.base \"nf4\" can hold in 4 bits");
  }
  constexpr const char* kRemedy = "choose a dense model";
  const std::string type = config.text("model_type", "");
  if (type.find("moe") != std::string::npos || type == "mixtral" || type == "gpt_oss" ||
      config.count("num_local_experts", 0) > 1 || config.has("n_routed_experts")) {
    config.refuse("model_type", "another, as mixtures of experts are not implemented", kRemedy);
  }
  if (config.flag("enable_moe_block", false))
    config.refuse("enable_moe_block", "false, as mixtures of experts are not implemented", kRemedy);
}

// What transformers acts on in any family. A key that it ignores is ignored here too.
void check_common_keys(const ModelConfig& config, const ModelSpec& spec) {
  config.only("is_causal", "true");
  config.only("is_encoder_decoder", "false");
  config.only("pruned_heads", "{}");
  if (!spec.layers.front().stream_scalar) config.only("per_layer_config", "{}");
  for (const char* key : {"transformers_weights", "configuration_files", "attention_chunk_size"})
    config.only(key, "null");
}

ModelSpec read_multimodal(const ModelConfig& config, const MultimodalFamily& family) {
  if (!config.has("text_config") && !family.older_form) config.refuse("text_config", "the text model's settings");
  const ModelConfig text = config.has("text_config") ? config.section("text_config") : config;
  refuse_experts_and_quantised(text);
  ModelSpec spec = family.read_text(text);
  check_common_keys(text, spec);
  spec.family = family.name;
  spec.torch_class = spec.family + "ForConditionalGeneration";
  spec.tied_head = config.flag("tie_word_embeddings", family.tied_head) || (family.older_form && spec.tied_head);
  if (config.has("eos_token_id")) spec.end_tokens = config.tokens("eos_token_id", {});
  spec.names.base = "model.language_model.";
  spec.names.other_bases = {"language_model.model.", "model."};
  for (const char* part : {"vision", "visual.", "audio", "multi_modal_projector."})
    spec.names.carried.emplace_back(part);
  return spec;
}

ModelSpec read_family(const ModelConfig& config) {
  refuse_experts_and_quantised(config);
  const std::string type = config.text("model_type", "");
  std::vector<std::string_view> types;
  for (const auto& [model_type, read] : kFamilies) {
    if (type == model_type) return read(config);
    types.emplace_back(model_type);
  }
  for (const MultimodalFamily& family : kMultimodalFamilies) {
    if (type == family.model_type) return read_multimodal(config, family);
    types.emplace_back(family.model_type);
  }
  config.refuse("model_type", fmt::format("an architecture that is implemented: {} or {}",
                                          fmt::join(types.begin(), types.end() - 1, ", "), types.back()));
}

DType read_dtype(const ModelConfig& config) {
  const auto named_in = [](const ModelConfig& holder, const std::string& fallback) {
    return holder.text("dtype", holder.text("torch_dtype", fallback));
  };
  const std::string name = named_in(config, named_in(config.section("text_config"), "float32"));
  if (name == "float16") return DType::f16;
  return name == "bfloat16" ? DType::bf16 : DType::f32;
}

}  // namespace

ModelSpec read_spec(ModelSource& source) {
  if (source.is_folder() && !source.find("config.json") && source.find("adapter_config.json")) {
    throw InputError("{}: is an adapter, not a model; give it as --adapter, beside the model it was trained on",
                     source.name());
  }
  const ModelConfig config(source.require("config.json"));
  ModelSpec spec = read_family(config);
  // A classifier has the same blocks, but its head was never taught to predict text.
  for (const std::string& name : config.texts("architectures")) {
    if (name.find("For") != std::string::npos && !name.ends_with("CausalLM") && name != spec.torch_class) {
      config.refuse("architectures", fmt::format("a language model, such as {}", spec.torch_class));
    }
  }
  check_common_keys(config, spec);
  spec.declared_dtype = read_dtype(config);
  add_end_tokens(spec, source);
  return spec;
}

void add_end_tokens(ModelSpec& spec, ModelSource& source) {
  if (const auto generation = source.find("generation_config.json")) {
    for (const TokenId id : ModelConfig(*generation).tokens("eos_token_id", {})) {
      if (std::count(spec.end_tokens.begin(), spec.end_tokens.end(), id) == 0) spec.end_tokens.push_back(id);
    }
  }
  // Small models often keep a large model's default end token.
  std::erase_if(spec.end_tokens, [&](TokenId id) { return id < 0 || id >= spec.vocab_size; });
}

size_t read_layer_count(const ModelConfig& config, int64_t fallback) {
  const int64_t count = config.size("num_hidden_layers", fallback);
  if (count > kMaxLayers) {
    config.refuse(config.has("n_layer") ? "n_layer" : "num_hidden_layers", fmt::format("at most {}", kMaxLayers));
  }
  return static_cast<size_t>(count);
}

}  // namespace finetune
