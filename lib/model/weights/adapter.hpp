// LoRA adapters in PEFT's format.
#pragma once

#include <map>
#include <memory>
#include <set>

#include "model/weights/weight_reader.hpp"

namespace finetune {

constexpr int64_t kDefaultLoraRank = 16;

// An adapted layer computes with W + scale * B A, where A is [rank, inputs] and B is [outputs, rank].
struct LoraSpec {
  int64_t rank = 0;
  float scale = 0;
  std::set<std::string> modules;  // in full, as in "model.layers.0.self_attn.q_proj"
  bool nf4 = false;               // the blocks' matrices, adapted or not, are rounded to NF4
  float dropout = 0;              // of what A reads, in training
  // These have rows of their own, which replace the embedding's and a tied head's, and an untied one's if
  // `head_tokens`.
  std::vector<std::int32_t> tokens = {};
  bool head_tokens = false;
};

// The names of a module's A and B in an adapter's file.
std::string lora_a_name(const std::string& module);
std::string lora_b_name(const std::string& module);
// And that of the rows that `tokens` have in it.
std::string token_rows_name(const std::string& module);

// As in PEFT, a target is a module's name or its last dotted parts.
inline bool is_target(const std::string& module, const std::string& target) {
  return module == target || module.ends_with("." + target);
}

// For the header of an adapter's safetensors file. PEFT warns of any key in adapter_config.json that it does not know.
std::map<std::string, std::string> adapter_metadata(const LoraSpec& lora);

struct Adapter {
  // `name` is a folder or a hub name. Whatever is not known to be plain LoRA is refused by name.
  explicit Adapter(const std::string& name);

  ModelSource source;
  std::unique_ptr<WeightReader> weights;
  LoraSpec lora;
  // The model that it was trained on, as far as it says.
  std::string base_name;
  std::string base_revision;
  // Tensors that PEFT would load over the model's own: the model's name for each, by the adapter's.
  std::map<std::string, std::string> base_tensors;
  std::set<std::string> token_modules;  // those that have rows for `lora.tokens`

  // The folder or hub name of the model that it was trained on. Not knowing is an InputError.
  std::string find_base() const;
};

}  // namespace finetune
