#include "model/layers/layer_builder.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "backend/nf4.hpp"
#include "core/error.hpp"

namespace finetune {
namespace {

// The pieces of `whole` in the order of `LinearShape::alternating`, where an output has `row` elements.
std::vector<TensorPart> in_layer_order(const TensorPart& whole, const LinearShape& shape, int64_t row) {
  if (shape.alternating == 0) return {whole};
  const int64_t run = shape.alternating * row;
  std::vector<TensorPart> parts;
  for (const int64_t start : {run, int64_t{0}}) {
    for (int64_t first = start; first < whole.count; first += 2 * run) {
      TensorPart& part = parts.emplace_back(whole);
      part.first = first;
      part.count = run;
    }
  }
  return parts;
}

}  // namespace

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

Parameter LayerBuilder::constant(int64_t rows, int64_t cols,
                                 const std::function<double(int64_t row, int64_t col)>& formula) {
  const auto at = [=](int64_t element) { return formula(element / cols, element % cols); };
  return place(layout_.positions, {{.count = rows * cols, .fill = Fill::formula, .formula = at}}, rows, cols);
}

RopeTables LayerBuilder::rope_tables(const RopeSpec& rope) {
  for (const auto& [known, tables] : rope_tables_) {
    if (known == rope) return tables;
  }
  const int64_t first_long = rope.is_long(length_) ? rope.first_row(length_) : length_;
  const int64_t half = rope.size / 2;
  const auto cosine_or_sine = [=, amplitude = rope.amplitude, of_short = rope.frequencies(),
                               of_long = rope.frequencies(true)](int64_t row, int64_t col) {
    const double angle = row < first_long ? static_cast<double>(row) * of_short[col % half]
                                          : static_cast<double>(row - first_long) * of_long[col % half];
    return amplitude * (col < half ? std::cos(angle) : std::sin(angle));
  };
  RopeTables tables{constant(rope.first_row(length_) + length_, rope.size, cosine_or_sine)};
  if (rope.query_growth > 0 && length_ > rope.original_context) {
    tables.query_scales =
        constant(1, length_, [growth = rope.query_growth, span = rope.original_context](int64_t, int64_t position) {
          return 1 + growth * std::log1p(std::floor(static_cast<double>(position) / static_cast<double>(span)));
        });
  }
  return rope_tables_.emplace_back(rope, tables).second;
}

NormLayer LayerBuilder::norm(const std::string& module, int64_t size, const NormSpec& norm) {
  const Parameter weight = vector(module + ".weight", size, norm.weight_offset == 0 ? Fill::ones : Fill::zeros);
  const Parameter bias = norm.kind == NormKind::layer ? vector(module + ".bias", size, Fill::zeros) : Parameter{};
  return {weight, bias, norm.epsilon, norm.kind, norm.weight_offset};
}

Linear LayerBuilder::linear(GroupId group, const std::vector<LinearShape>& stored, bool bias, float init_std) {
  Linear layer{.inputs = stored.front().inputs, .input_major = spec_.input_major};
  std::vector<TensorPart> biases;
  for (const LinearShape& shape : stored) {
    const auto& [module, inputs, outputs, alternating] = shape;
    // Reordered rows would share their scales with other weights than they do in a merged export, or in PEFT.
    if (lora_.nf4 && alternating * inputs % kNf4Block != 0) {
      throw InputError("{}: NF4 needs head_dim x hidden_size to be a multiple of {}; use the original base", module,
                       kNf4Block);
    }
    const TensorPart whole{
        .name = module + ".weight", .count = inputs * outputs, .fill = Fill::normal, .spread = init_std};
    const std::vector<int64_t>& sides = layout_.shapes[whole.name] =
        spec_.input_major ? std::vector{inputs, outputs} : std::vector{outputs, inputs};
    // Each starts on a quantisation block, so that none shares a scale with another.
    const Parameter weight = place(group, in_layer_order(whole, shape, inputs), sides[0], sides[1]);
    LinearPart* last = layer.weights.empty() || spec_.input_major ? nullptr : &layer.weights.back();
    if (last != nullptr && last->matrix.offset + last->outputs * inputs == weight.offset) {
      last->matrix.rows = last->outputs += outputs;
    } else {
      layer.weights.push_back({weight, layer.outputs, outputs});
    }
    layer.outputs += outputs;
    layout_.largest_matrix = std::max(layout_.largest_matrix, layer.weights.back().matrix.elements());
    if (!bias) continue;
    std::ranges::copy(in_layer_order({.name = module + ".bias", .count = outputs}, shape, 1),
                      std::back_inserter(biases));
    layout_.shapes[biases.back().name] = {outputs};
  }
  if (bias) layer.bias = place(layout_.vectors, std::move(biases), 1, layer.outputs);
  adapt(layer, stored);
  return layer;
}

Linear LayerBuilder::input_projection(const BlockScope& block, const std::vector<ModuleName>& names,
                                      const std::vector<int64_t>& widths, bool bias, int64_t alternating) {
  expect(names.size() == 1 || names.size() == widths.size(), "a projection is stored whole or output by output");
  std::vector<LinearShape> stored;
  for (size_t i = 0; i < names.size(); ++i) {
    const int64_t outputs = names.size() == 1 ? std::reduce(widths.begin(), widths.end()) : widths[i];
    stored.push_back({block.prefix + names[i].hf, spec_.hidden_size, outputs, i == 0 ? alternating : 0});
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
    layer.lora_b.push_back(
        {place(layout_.adapters, in_layer_order(b, shape, rank), outputs, rank), first_output, outputs});
  }
  if (layer.lora_b.empty()) return;
  layer.lora_a = place(layout_.adapters, std::move(a_matrices), rank * std::ssize(layer.lora_b), layer.inputs);
  layer.lora_scale = lora_.scale;
  layer.lora_dropout = lora_.dropout;
}

}  // namespace finetune
