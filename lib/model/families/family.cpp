#include "model/families/family.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "core/error.hpp"

namespace finetune {

// Each is defined in the file of its name.
using FamilyReader = ModelSpec(const ModelConfig&);
FamilyReader read_gpt2, read_ctrl, read_llama, read_mistral, read_qwen2, read_qwen3, read_smollm3, read_granite;
FamilyReader read_lfm2;

namespace {

constexpr int64_t kMaxLayers = 1024;

struct Family {
  const char* model_type;
  FamilyReader* read;
};

constexpr Family kFamilies[] = {
    {"gpt2", read_gpt2},       {"ctrl", read_ctrl},       {"llama", read_llama},
    {"mistral", read_mistral}, {"qwen2", read_qwen2},     {"qwen3", read_qwen3},
    {"smollm3", read_smollm3}, {"granite", read_granite}, {"lfm2", read_lfm2},
};

ModelSpec read_family(const ModelConfig& config) {
  std::vector<std::string_view> types;
  for (const auto& [model_type, read] : kFamilies) {
    if (config.text("model_type", "") == model_type) return read(config);
    types.emplace_back(model_type);
  }
  config.refuse("model_type", fmt::format("an architecture that is implemented: {} or {}",
                                          fmt::join(types.begin(), types.end() - 1, ", "), types.back()));
}

DType read_dtype(const ModelConfig& config) {
  const std::string name = config.text("dtype", config.text("torch_dtype", "float32"));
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
    if (name.find("For") != std::string::npos && !name.ends_with("CausalLM")) {
      config.refuse("architectures", fmt::format("a language model, such as {}", spec.torch_class));
    }
  }
  // What transformers acts on in any family. A key that it ignores is ignored here too.
  config.only("is_causal", "true");
  config.only("is_encoder_decoder", "false");
  for (const char* key : {"pruned_heads", "per_layer_config"}) config.only(key, "{}");
  for (const char* key :
       {"quantization_config", "transformers_weights", "configuration_files", "attention_chunk_size"}) {
    config.only(key, "null");
  }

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
