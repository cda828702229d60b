#include "model/spec.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <numbers>

#include "core/error.hpp"
#include "model/families/family.hpp"

namespace finetune {
namespace {

constexpr int64_t kMaxBlocks = 1024;

ModelSpec read_family(const ModelConfig& config) {
  const std::map<std::string, ModelSpec (*)(const ModelConfig&)> readers{
      {"gpt2", read_gpt2},       {"ctrl", read_ctrl},   {"llama", read_llama},
      {"mistral", read_mistral}, {"qwen2", read_qwen2}, {"qwen3", read_qwen3}};
  const auto reader = readers.find(config.text("model_type", ""));
  if (reader == readers.end()) {
    config.refuse("model_type", "an architecture that is implemented: gpt2, ctrl, llama, mistral, qwen2 or qwen3");
  }
  ModelSpec spec = reader->second(config);
  spec.type = reader->first;
  return spec;
}

DType read_dtype(const ModelConfig& config) {
  const std::string name = config.text("dtype", config.text("torch_dtype", "float32"));
  if (name == "float16") return DType::f16;
  return name == "bfloat16" ? DType::bf16 : DType::f32;
}

}  // namespace

std::vector<double> inverse_frequencies(double base, int64_t width) {
  std::vector<double> frequencies;
  for (int64_t element = 0; element < width; element += 2) {
    frequencies.push_back(std::pow(base, -static_cast<double>(element) / static_cast<double>(width)));
  }
  return frequencies;
}

std::vector<double> ModelSpec::rope_frequencies() const {
  const auto& [factor, low, high, original_context] = rope_scaling;
  std::vector<double> frequencies = inverse_frequencies(rope_theta, head_size);
  for (double& frequency : frequencies) {
    // A pair that turns `high` times within the original context keeps its pace, and one under `low` is fully slowed.
    const double turns = static_cast<double>(original_context) * frequency / (2 * std::numbers::pi);
    const double kept = low > 0 ? std::clamp((turns - low) / (high - low), 0.0, 1.0) : 0;
    frequency *= kept + (1 - kept) / factor;
  }
  return frequencies;
}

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

  if (spec.blocks > kMaxBlocks)
    config.refuse(config.has("n_layer") ? "n_layer" : "num_hidden_layers", fmt::format("at most {}", kMaxBlocks));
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

void check_runs_on(const ModelSpec& spec, const DeviceInfo& device) {
  const int64_t size = spec.head_size;
  if (size > kCpuMaxHeadSize) {
    throw InputError(
        "the model's attention heads have {} elements, and at most {} are implemented; choose another model", size,
        kCpuMaxHeadSize);
  }
  if (device.kind == DeviceKind::cuda && (size % kCudaHeadSizeMultiple != 0 || size > kCudaMaxHeadSize)) {
    throw InputError(
        "the model's head size is {}, and the CUDA kernels take multiples of {} up to {}; set the device to \"cpu\"",
        size, kCudaHeadSizeMultiple, kCudaMaxHeadSize);
  }
}

void check_length(const ModelSpec& spec, int64_t length, std::string_view setting) {
  if (length > spec.max_positions) {
    throw InputError("{} is {}, but the model has only {} positions; set it to {} or less", setting, length,
                     spec.max_positions, spec.max_positions);
  }
}

}  // namespace finetune
