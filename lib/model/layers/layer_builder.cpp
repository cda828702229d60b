#include "model/layers/layer_builder.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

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

Parameter LayerBuilder::place(GroupId id, std::vector<TensorPart> parts, int64_t rows, int64_t cols) {
  ParameterGroup& group = layout_.groups[id];
  const Parameter whole{id, group.elements, rows, cols};
  int64_t offset = whole.offset;
  for (TensorPart& part : parts) {
    part.offset = std::exchange(offset, offset + part.count);
    group.parts.push_back(std::move(part));
  }
  group.elements += round_up(rows * cols, kQuantisationBlock);
  return whole;
}

Parameter LayerBuilder::matrix(GroupId group, const std::string& name, int64_t rows, int64_t cols, float init_std) {
  layout_.shapes[name] = {rows, cols};
  return place(group, {{.name = name, .count = rows * cols, .fill = Fill::normal, .spread = init_std}}, rows, cols);
}

Parameter LayerBuilder::vector(const std::string& name, int64_t length, Fill fill, int64_t padded_length) {
  layout_.shapes[name] = {length};
  return place(layout_.vectors, {{.name = name, .count = length, .fill = fill}}, 1, std::max(length, padded_length));
}

Parameter LayerBuilder::small_tensor(const std::string& name, const std::vector<int64_t>& shape, float init_std) {
  const Parameter tensor =
      matrix(layout_.vectors, name, shape.front(), count_elements({{name, shape}}) / shape.front(), init_std);
  layout_.shapes[name] = shape;
  return tensor;
}

Parameter LayerBuilder::rope_table(const std::vector<double>& frequencies) {
  Parameter& table = rope_tables_[frequencies];
  if (table) return table;
  const int64_t cols = 2 * std::ssize(frequencies);
  table = place(layout_.positions, {{.count = length_ * cols, .fill = Fill::rope, .frequencies = frequencies}}, length_,
                cols);
  return table;
}

NormLayer LayerBuilder::norm(const std::string& module, int64_t size, const NormSpec& norm) {
  const Parameter weight = vector(module + ".weight", size, Fill::ones);
  const Parameter bias = norm.kind == NormKind::layer ? vector(module + ".bias", size, Fill::zeros) : Parameter{};
  return {weight, bias, norm.epsilon, norm.kind};
}

Linear LayerBuilder::linear(GroupId group, const std::vector<LinearShape>& stored, bool bias, float init_std) {
  Linear layer{.inputs = stored.front().inputs, .input_major = spec_.input_major};
  std::vector<TensorPart> biases;
  for (const auto& [module, inputs, outputs] : stored) {
    // Each starts on a quantisation block, so that none shares a scale with another.
    const Parameter weight = spec_.input_major ? matrix(group, module + ".weight", inputs, outputs, init_std)
                                               : matrix(group, module + ".weight", outputs, inputs, init_std);
    LinearPart* last = layer.weights.empty() || spec_.input_major ? nullptr : &layer.weights.back();
    if (last != nullptr && last->matrix.offset + last->outputs * inputs == weight.offset) {
      last->matrix.rows = last->outputs += outputs;
    } else {
      layer.weights.push_back({weight, layer.outputs, outputs});
    }
    layer.outputs += outputs;
    layout_.largest_matrix = std::max(layout_.largest_matrix, layer.weights.back().matrix.elements());
    if (!bias) continue;
    biases.push_back({.name = module + ".bias", .count = outputs});
    layout_.shapes[biases.back().name] = {outputs};
  }
  if (bias) layer.bias = place(layout_.vectors, std::move(biases), 1, layer.outputs);
  adapt(layer, stored);
  return layer;
}

Linear LayerBuilder::input_projection(const BlockScope& block, const std::vector<ModuleName>& names,
                                      const std::vector<int64_t>& widths, bool bias) {
  expect(names.size() == 1 || names.size() == widths.size(), "a projection is stored whole or output by output");
  std::vector<LinearShape> stored;
  for (size_t i = 0; i < names.size(); ++i) {
    const int64_t outputs = names.size() == 1 ? std::reduce(widths.begin(), widths.end()) : widths[i];
    stored.push_back({block.prefix + names[i].hf, spec_.hidden_size, outputs});
  }
  return linear(block.group, stored, bias, spec_.init_std);
}

Linear LayerBuilder::output_projection(const BlockScope& block, const ModuleName& name, int64_t inputs, bool bias) {
  return linear(block.group, {{block.prefix + name.hf, inputs, spec_.hidden_size}}, bias, spec_.residual_init_std);
}

// As in PEFT, A starts as a linear layer would and B as zero, so training starts from the base model.
void LayerBuilder::adapt(Linear& layer, const std::vector<LinearShape>& stored) {
  const int64_t rank = lora_.rank;
  std::vector<TensorPart> a_matrices;
  int64_t next_output = 0;
  for (const LinearShape& shape : stored) {
    layout_.linears.push_back(shape);
    const int64_t first_output = std::exchange(next_output, next_output + shape.outputs);
    if (!lora_.modules.contains(shape.module)) continue;
    a_matrices.push_back({.name = lora_a_name(shape.module),
                          .count = rank * shape.inputs,
                          .fill = Fill::uniform,
                          .spread = 1 / std::sqrt(static_cast<float>(shape.inputs))});
    const TensorPart b{.name = lora_b_name(shape.module), .count = shape.outputs * rank};
    layout_.adapter_shapes[a_matrices.back().name] = {rank, shape.inputs};
    layout_.adapter_shapes[b.name] = {shape.outputs, rank};
    const int64_t outputs = &shape == &stored.back() ? layer.outputs - first_output : shape.outputs;
    layer.lora_b.push_back({place(layout_.adapters, {b}, outputs, rank), first_output, outputs});
  }
  if (layer.lora_b.empty()) return;
  layer.lora_a = place(layout_.adapters, std::move(a_matrices), rank * std::ssize(layer.lora_b), layer.inputs);
  layer.lora_scale = lora_.scale;
}

}  // namespace finetune
