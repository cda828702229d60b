#include "train/starting_point.hpp"

#include <cmath>

#include "model/linear_shapes.hpp"

namespace finetune {
namespace {

std::optional<Adapter> open_starting_adapter(const RunConfig& config) {
  if (!config.lora || config.lora->init.empty()) return std::nullopt;
  return Adapter(config.lora->init);
}

LoraSpec settle_lora(const RunConfig& config, const ModelSpec& spec, const std::optional<Adapter>& start) {
  if (!config.lora) return {};
  const LoraConfig& asked = *config.lora;
  if (!start)
    return {asked.rank, static_cast<float>(asked.alpha / static_cast<double>(asked.rank)),
            modules_matching(spec, asked.targets)};
  check_adapter(*start, spec);
  const LoraSpec& own = start->lora;
  const auto require = [&](bool agrees, std::string_view key) {
    if (!agrees)
      throw InputError("{} differs from that of lora.init, {}; remove it to use the adapter's own", key, asked.init);
  };
  require(asked.rank == 0 || asked.rank == own.rank, "lora.rank");
  require(asked.alpha == 0 || std::abs(asked.alpha / static_cast<double>(own.rank) / own.scale - 1) < 1e-6,
          "lora.alpha");
  require(asked.targets.empty() || modules_matching(spec, asked.targets) == own.modules, "lora.targets");
  return own;
}

}  // namespace

StartingPoint::StartingPoint(const RunConfig& config)
    : source(config.model),
      spec(read_spec(source)),
      starting_adapter(open_starting_adapter(config)),
      lora(settle_lora(config, spec, starting_adapter)) {}

}  // namespace finetune
