#include "model/linear_shapes.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "core/error.hpp"

namespace finetune {

BlockShapes::BlockShapes(const ModelSpec& spec, int64_t index)
    : prefix(fmt::format("{}{}{}.", spec.names.base, spec.names.block, index)),
      attention_out{prefix + spec.names.attention_out, spec.query_width(), spec.hidden_size, spec.attention_out_bias},
      mlp_down{prefix + spec.names.mlp_down, spec.hidden, spec.hidden_size, spec.mlp_bias} {
  const bool fused = spec.names.qkv.size() == 1;
  for (const std::string& name : spec.names.qkv) {
    const int64_t outputs = qkv.empty() ? spec.query_width() + (fused ? 2 * spec.key_width() : 0) : spec.key_width();
    qkv.push_back({prefix + name, spec.hidden_size, outputs, spec.qkv_bias});
  }
  for (const std::string& name : {spec.names.mlp_gate, spec.names.mlp_up}) {
    if (!name.empty()) mlp_in.push_back({prefix + name, spec.hidden_size, spec.hidden, spec.mlp_bias});
  }
}

std::vector<LinearShape> linear_shapes(const ModelSpec& spec) {
  std::vector<LinearShape> shapes;
  for (int64_t index = 0; index < spec.blocks; ++index) {
    const BlockShapes block(spec, index);
    shapes.insert(shapes.end(), block.qkv.begin(), block.qkv.end());
    shapes.push_back(block.attention_out);
    shapes.insert(shapes.end(), block.mlp_in.begin(), block.mlp_in.end());
    shapes.push_back(block.mlp_down);
  }
  shapes.push_back({spec.names.head, spec.hidden_size, spec.vocab_size, spec.head_bias});
  return shapes;
}

std::string short_name(const std::string& module) {
  const size_t last_word = module.find_last_not_of(".0123456789");
  return module.substr(module.rfind('.', last_word) + 1);
}

std::set<std::string> modules_matching(const ModelSpec& spec, const std::vector<std::string>& targets) {
  const std::vector<LinearShape> shapes = linear_shapes(spec);
  std::set<std::string> modules;
  for (const std::string& target : targets.empty() ? std::vector<std::string>{"all-linear"} : targets) {
    bool matched = false;
    std::set<std::string> known;
    for (const LinearShape& shape : shapes) {
      const std::string& module = shape.module;
      known.insert(short_name(module));
      if (target == "all-linear" ? module != spec.names.head : is_target(module, target)) {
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
  const std::vector<LinearShape> shapes = linear_shapes(spec);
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
