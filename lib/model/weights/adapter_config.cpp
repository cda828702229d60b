#include "model/weights/adapter_config.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/error.hpp"
#include "formats/model_file.hpp"
#include "model/weights/adapter.hpp"
#include "unicode/regex.hpp"

namespace finetune {
namespace {

// Read elsewhere, or of no effect on a trained adapter's output.
const std::set<std::string> kKnownAdapterKeys{"auto_mapping",
                                              "base_model_name_or_path",
                                              "bias",
                                              "ensure_weight_tying",
                                              "eva_config",
                                              "exclude_modules",
                                              "fan_in_fan_out",
                                              "inference_mode",
                                              "init_lora_weights",
                                              "layers_pattern",
                                              "layers_to_transform",
                                              "lora_alpha",
                                              "lora_dropout",
                                              "megatron_core",
                                              "peft_type",
                                              "peft_version",
                                              "qalora_group_size",
                                              "r",
                                              "revision",
                                              "runtime_config",
                                              "target_modules",
                                              "task_type",
                                              "trainable_token_indices",
                                              "use_rslora"};

// PiSSA, OLoRA, LoftQ and their kin also change the model's own weights, which the adapter does not hold.
void check_initialisation(const ModelConfig& config) {
  const Json* how = config.find("init_lora_weights");
  if (how == nullptr || how->is_boolean()) return;
  for (const char* harmless : {"gaussian", "eva", "orthogonal", "nora"}) {
    if (*how == harmless) return;
  }
  config.refuse("init_lora_weights", "one that leaves the model's weights alone",
                "convert the adapter to plain LoRA with PEFT, or merge it there");
}

// Whether a list of targets, or a pattern for the whole name, under `key` selects the module.
bool selects(const ModelConfig& config, const std::string& key, const std::string& module) {
  if (!config.has(key) || !config.find(key)->is_string()) {
    return std::ranges::any_of(config.texts(key), [&](const std::string& target) { return is_target(module, target); });
  }
  const std::string pattern = config.text(key, "");
  if (pattern == "all-linear") return module != "lm_head";
  // No module has such a name, and Regex takes only valid UTF-8.
  if (std::ranges::any_of(module, [](char byte) { return (byte & 0x80) != 0; })) return false;
  bool matched = false;
  try {
    Regex(fmt::format("\\A(?:{})\\z", pattern)).for_each_match(module, [&](std::string_view) { matched = true; });
  } catch (const InputError&) {
    config.refuse(key, "a list of names or a valid regular expression");
  }
  return matched;
}

// As in PEFT, this does not apply to a pattern or to a module that is named in full.
bool is_in_chosen_layers(const ModelConfig& config, const std::string& module) {
  const std::vector<TokenId> layers = config.tokens("layers_to_transform", {});
  if (layers.empty() || config.find("target_modules")->is_string()) return true;
  if (std::ranges::count(config.texts("target_modules"), module) > 0) return true;
  const size_t number = module.find_first_of("0123456789");
  return number != std::string::npos && std::ranges::any_of(layers, [&](TokenId layer) {
           return module.substr(number).starts_with(fmt::format("{}.", layer));
         });
}

}  // namespace

void check_plain_lora(const ModelConfig& config) {
  config.only("peft_type", "\"LORA\"");
  config.only("task_type", "\"CAUSAL_LM\"");
  config.only("bias", "\"none\"");
  check_initialisation(config);
  // PEFT writes every option that it has, and one that is off is null, false or empty.
  for (const std::string& key : config.keys()) {
    const Json& value = *config.find(key);
    if (kKnownAdapterKeys.contains(key) || value == false || value.empty()) continue;
    config.refuse(key, "off, as only plain LoRA is implemented", "merge this adapter with PEFT");
  }
}

std::vector<TokenId> read_trained_tokens(const ModelConfig& config) {
  constexpr const char* kKey = "trainable_token_indices";
  if (!config.has(kKey)) return {};
  const bool by_module = config.find(kKey)->is_object();
  const ModelConfig lists = by_module ? config.section(kKey) : config;
  std::set<std::vector<TokenId>> distinct;
  for (const std::string& key : by_module ? lists.keys() : std::vector<std::string>{kKey})
    distinct.insert(lists.tokens(key, {}));
  std::vector<TokenId> tokens = distinct.empty() ? std::vector<TokenId>() : *distinct.begin();
  const std::set<TokenId> sorted(tokens.begin(), tokens.end());
  if (distinct.size() > 1 || sorted.size() < tokens.size() || sorted.contains(-1))
    config.refuse(kKey, "one list of different token ids", "merge this adapter with PEFT");
  return tokens;
}

void check_targets(const ModelConfig& config, const std::set<std::string>& modules) {
  for (const std::string& module : modules) {
    const auto require = [&](bool agrees, const std::string& key) {
      if (!agrees) config.refuse(key, fmt::format("such that {} is adapted, as in the weights", printable(module)));
    };
    require(selects(config, "target_modules", module), "target_modules");
    require(!selects(config, "exclude_modules", module), "exclude_modules");
    require(is_in_chosen_layers(config, module), "layers_to_transform");
  }
  // This would have the embedding share the head's adapter.
  if (modules.contains("lm_head")) config.only("ensure_weight_tying", "false");
}

}  // namespace finetune
