#include "model/weights/lora_targets.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "core/error.hpp"
#include "model/architecture.hpp"

namespace finetune {

std::string short_name(const std::string& module) {
  const size_t last_word = module.find_last_not_of(".0123456789");
  return module.substr(module.rfind('.', last_word) + 1);
}

std::set<std::string> modules_matching(const ModelSpec& spec, const std::vector<std::string>& targets) {
  const std::vector<LinearShape> shapes = Architecture(spec, /*length=*/1).linears;
  std::set<std::string> modules;
  for (const std::string& target : targets.empty() ? std::vector<std::string>{"all-linear"} : targets) {
    bool matched = false;
    std::set<std::string> known;
    for (const LinearShape& shape : shapes) {
      const std::string& module = shape.module;
      known.insert(short_name(module));
      if (target == "all-linear" ? module != spec.names.head.hf : is_target(module, target)) {
        modules.insert(module);
        matched = true;
      }
    }
    if (!matched) {
      throw InputError("lora.targets: {} has no linear layer named \"{}\"; choose from {}", spec.family, target,
                       fmt::join(known, ", "));
    }
  }
  return modules;
}

void check_adapter(const Adapter& adapter, const ModelSpec& spec) {
  const std::vector<LinearShape> shapes = Architecture(spec, /*length=*/1).linears;
  const WeightReader& weights = *adapter.weights;
  const auto refuse = [&](const std::string& fault) {
    throw InputError("{}: {}; use the adapter with the model that it was trained on", weights.location(), fault);
  };
  const auto check_shape = [&](const std::string& name, const std::vector<int64_t>& wanted) {
    if (!weights.contains(name)) refuse("has no tensor " + name);
    const std::vector<int64_t> stored = weights.describe(name).shape;
    if (stored != wanted) refuse(fmt::format("{} has shape {}, but the model calls for {}", name, stored, wanted));
  };
  for (const std::string& module : adapter.lora.modules) {
    const auto shape =
        std::find_if(shapes.begin(), shapes.end(), [&](const LinearShape& s) { return s.module == module; });
    if (shape == shapes.end()) refuse(fmt::format("adapts {}, which this {} model does not have", module, spec.family));
    check_shape(lora_a_name(module), {adapter.lora.rank, shape->inputs});
    check_shape(lora_b_name(module), {shape->outputs, adapter.lora.rank});
  }
}

}  // namespace finetune
