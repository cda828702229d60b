#include "model/weights/lora_targets.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "core/error.hpp"
#include "formats/model_file.hpp"
#include "formats/tensor_index.hpp"
#include "model/architecture.hpp"
#include "model/weights/spellings.hpp"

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

void fit_to_text_model(Adapter& adapter, const ModelSpec& spec) {
  if (spec.names.carried.empty()) return;
  const Architecture model(spec, /*length=*/1);
  std::map<std::string, std::string> own_names;
  const auto learn = [&](const std::string& name) {
    for (const std::string& spelling : spellings_of(spec, name)) own_names[spelling] = name;
  };
  for (const LinearShape& shape : model.linears) learn(shape.module);
  for (const std::string& name : {spec.embedding_name(), spec.names.head.hf + ".weight"}) learn(name);
  const auto own_name = [&](const std::string& name) { return own_names.contains(name) ? own_names[name] : name; };

  auto weights = std::make_unique<RespelledWeights>(std::move(adapter.weights));
  WeightReader& files = weights->files();
  for (const std::string& module : std::exchange(adapter.lora.modules, {})) {
    const std::string b = lora_b_name(module);
    if (!is_carried(spec, module)) {
      adapter.lora.modules.insert(own_name(module));
      weights->add(lora_a_name(own_name(module)), lora_a_name(module));
      if (files.contains(b)) weights->add(lora_b_name(own_name(module)), b);
      continue;
    }
    std::vector<float> values(static_cast<size_t>(count_elements(files.describe(b).shape).value()));
    files.read(b, 0, std::ssize(values), values.data(), DType::f32);
    if (std::ranges::count(values, 0.0F) == std::ssize(values)) continue;
    throw InputError("{}: changes {}, which is not part of the text model; merge this adapter with PEFT",
                     files.location(), printable(module));
  }
  for (const std::string& module : std::exchange(adapter.token_modules, {})) {
    const std::string weight = own_name(module + ".weight");
    const std::string own = weight.substr(0, weight.rfind('.'));
    adapter.token_modules.insert(own);
    weights->add(token_rows_name(own), token_rows_name(module));
  }
  if (adapter.lora.modules.empty())
    throw InputError("{}: adapts no part of the text model; choose another adapter", files.location());
  for (auto& [copy, name] : adapter.base_tensors) {
    weights->add(copy, copy);
    name = own_name(name);
  }
  adapter.weights = std::move(weights);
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
  if (adapter.lora.tokens.empty()) return;
  if (adapter.lora.modules.contains(spec.names.head.hf)) refuse("has both LoRA on the head and trained tokens");
  const std::string embedding = spec.names.base + spec.names.embedding.hf;
  std::set<std::string> modules = adapter.token_modules;
  modules.insert(embedding);
  for (const std::string& module : modules) {
    if (module != embedding && module != spec.names.head.hf)
      refuse(fmt::format("has trained tokens in {}", printable(module)));
    check_shape(token_rows_name(module), {std::ssize(adapter.lora.tokens), spec.hidden_size});
  }
}

}  // namespace finetune
