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
  if (!config.lora) return;
  const LoraConfig& asked = *config.lora;
  if (adapter) {
    check_agrees(asked, lora, spec);
    return;
  }
  lora.rank = asked.rank;
  lora.scale = static_cast<float>(asked.alpha / static_cast<double>(asked.rank));
  lora.modules = modules_matching(spec, asked.targets);
}

}  // namespace finetune
