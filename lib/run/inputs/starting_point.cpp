#include "run/inputs/starting_point.hpp"

#include <cmath>

#include "model/weights/lora_targets.hpp"

namespace finetune {
namespace {

ModelChoice choice_in(const RunConfig& config) {
  if (!config.lora) return {config.model};
  return {config.model, config.lora->init, config.lora->nf4};
}

void check_agrees(const LoraConfig& asked, const LoraSpec& own, const ModelSpec& spec) {
  const auto require = [&](bool agrees, std::string_view key) {
    if (!agrees)
      throw InputError("{} differs from that of lora.init, {}; remove it to use the adapter's own", key, asked.init);
  };
  require(asked.rank == 0 || asked.rank == own.rank, "lora.rank");
  require(asked.alpha == 0 || std::abs(asked.alpha / static_cast<double>(own.rank) / own.scale - 1) < 1e-6,
          "lora.alpha");
  require(asked.targets.empty() || modules_matching(spec, asked.targets) == own.modules, "lora.targets");
}

}  // namespace

StartingPoint::StartingPoint(const RunConfig& config) : ChosenModel(choice_in(config)) {
  const std::vector<TokenId> added = config.add_tokens.empty() ? std::vector<TokenId>() : add_tokens(config.add_tokens);
  if (!config.lora) return;
  const LoraConfig& asked = *config.lora;
  lora.dropout = static_cast<float>(asked.dropout);
  if (adapter) {
    check_agrees(asked, lora, spec);
  } else {
    lora.rank = asked.rank;
    lora.scale = static_cast<float>(asked.alpha / static_cast<double>(asked.rank));
    lora.modules = modules_matching(spec, asked.targets);
  }
  if (added.empty()) return;
  if (const auto obstacle = obstacle_to_training_tokens()) throw InputError("add_tokens: {}", *obstacle);
  lora.tokens = added;
  lora.head_tokens = true;
}

std::optional<std::string> StartingPoint::obstacle_to_training_tokens() const {
  if (adapter && !adapter->lora.tokens.empty())
    return "lora.init has trained tokens of its own; merge it into the model with `finetune export` first";
  if (lora.modules.contains(spec.names.head.hf))
    return "tokens cannot be trained beside LoRA on the head; remove lm_head from lora.targets";
  return std::nullopt;
}

}  // namespace finetune
