#include "model/layers/layer_builder.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/error.hpp"

namespace finetune {

LayerBuilder::LayerBuilder(ParameterLayout& layout, const ModelSpec& spec, const LoraSpec& lora, int64_t length)
    : layout_(layout), spec_(spec), lora_(lora), length_(length) {
  layout.vectors = add_group(GroupKind::vectors);
  if (!lora.modules.empty()) layout.adapters = add_group(GroupKind::adapters);
}

GroupId LayerBuilder::add_group(GroupKind kind) {
  const bool trained = lora_.modules.empty() ? kind != GroupKind::constants : kind == GroupKind::adapters;
  layout_.groups.push_back({kind, trained});
  return narrow<GroupId>(layout_.groups.size() - 1);
}

Parameter LayerBuilder::place(GroupId id, TensorPart part, int64_t rows, int64_t cols) {
  ParameterGroup& group = layout_.groups[id];
  const int64_t offset = part.offset = group.elements;
  group.elements += round_up(rows * cols, kQuantisationBlock);
  group.parts.push_back(std::move(part));
  return {id, offset, rows, cols};
}

Parameter LayerBuilder::matrix(GroupId group, const std::string& name, int64_t rows, int64_t cols, float init_std) {
  layout_.shapes[name] = {rows, cols};
  return place(group, {.name = name, .count = rows * cols, .fill = Fill::normal, .spread = init_std}, rows, cols);
}

Parameter LayerBuilder::vector(const std::string& name, int64_t length, Fill fill, int64_t padded_length) {
  layout_.shapes[name] = {length};
  return place(layout_.vectors, {.name = name, .count = length, .fill = fill}, 1, std::max(length, padded_length));
}

Parameter LayerBuilder::rope_table(const std::vector<double>& frequencies) {
  Parameter& table = rope_tables_[frequencies];
  if (table) return table;
  const int64_t cols = 2 * std::ssize(frequencies);
  table = place(layout_.positions, {.count = length_ * cols, .fill = Fill::rope, .frequencies = frequencies}, length_,
                cols);
  return table;
}

NormLayer LayerBuilder::norm(const std::string& module, int64_t size, const NormSpec& norm) {
  const Parameter weight = vector(module + ".weight", size, Fill::ones);
  const Parameter bias = norm.kind == NormKind::layer ? vector(module + ".bias", size, Fill::zeros) : Parameter{};
  return {weight, bias, norm.epsilon, norm.kind};
}

LinearPart LayerBuilder::linear_part(GroupId group, const LinearShape& shape, bool bias, float init_std) {
  const int64_t rows = spec_.input_major ? shape.inputs : shape.outputs;
  LinearPart part{matrix(group, shape.module + ".weight", rows, shape.inputs * shape.outputs / rows, init_std)};
  if (bias) part.bias = vector(shape.module + ".bias", shape.outputs, Fill::zeros);
  adapt(part, shape, shape.outputs);
  return part;
}

Linear LayerBuilder::input_projection(const BlockScope& block, const std::vector<ModuleName>& names,
                                      const std::vector<int64_t>& widths, bool bias) {
  expect(names.size() == 1 || names.size() == widths.size(), "a projection is stored whole or output by output");
  Linear layer{.widths = widths, .input_major = spec_.input_major, .lora_scale = lora_.scale};
  for (size_t i = 0; i < names.size(); ++i) {
    const int64_t outputs = names.size() == 1 ? std::reduce(widths.begin(), widths.end()) : widths[i];
    layer.parts.push_back(
        linear_part(block.group, {block.prefix + names[i].hf, spec_.hidden_size, outputs}, bias, spec_.init_std));
  }
  return layer;
}

Linear LayerBuilder::output_projection(const BlockScope& block, const ModuleName& name, int64_t inputs, bool bias) {
  const LinearShape shape{block.prefix + name.hf, inputs, spec_.hidden_size};
  return {.parts = {linear_part(block.group, shape, bias, spec_.residual_init_std)},
          .widths = {spec_.hidden_size},
          .input_major = spec_.input_major,
          .lora_scale = lora_.scale};
}

// As in PEFT, A starts as a linear layer would and B as zero, so training starts from the base model.
void LayerBuilder::adapt(LinearPart& part, const LinearShape& shape, int64_t padded_outputs) {
  layout_.linears.push_back(shape);
  if (!lora_.modules.contains(shape.module)) return;
  const TensorPart a{.name = lora_a_name(shape.module),
                     .count = lora_.rank * shape.inputs,
                     .fill = Fill::uniform,
                     .spread = 1 / std::sqrt(static_cast<float>(shape.inputs))};
  const TensorPart b{.name = lora_b_name(shape.module), .count = shape.outputs * lora_.rank};
  layout_.adapter_shapes[a.name] = {lora_.rank, shape.inputs};
  layout_.adapter_shapes[b.name] = {shape.outputs, lora_.rank};
  part.lora_a = place(layout_.adapters, a, lora_.rank, shape.inputs);
  part.lora_b = place(layout_.adapters, b, padded_outputs, lora_.rank);
}

}  // namespace finetune
