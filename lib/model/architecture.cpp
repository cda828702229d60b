#include "model/architecture.hpp"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>

#include "core/error.hpp"
#include "model/linear_shapes.hpp"

namespace finetune {
namespace {

// Tensor cores want this of the vocabulary.
constexpr int64_t kVocabularyMultiple = 128;
constexpr int64_t kMaxVocabularySlices = 16;

class Builder {
 public:
  explicit Builder(Architecture& model) : model_(model), spec_(model.spec) {}

  GroupId add_group(GroupKind kind) {
    const bool trained = model_.lora.modules.empty() ? kind != GroupKind::constants : kind == GroupKind::adapters;
    model_.groups.push_back({kind, trained});
    return narrow<GroupId>(model_.groups.size() - 1);
  }

  NormLayer norm(const std::string& module, int64_t width, float epsilon) {
    const Parameter weight = vector(module + ".weight", width, Fill::ones);
    const bool has_bias = spec_.norm == NormKind::layer;
    return {weight, has_bias ? vector(module + ".bias", width, Fill::zeros) : Parameter{}, epsilon, spec_.norm};
  }

  Block block(int64_t index) {
    const BlockShapes shapes(spec_, index);
    const ModuleNames& names = spec_.names;
    Block block{.name = shapes.prefix.substr(0, shapes.prefix.size() - 1), .group = add_group(GroupKind::matrices)};
    block.attention_norm = norm(shapes.prefix + names.attention_norm, spec_.hidden_size, spec_.norm_epsilon);
    for (const LinearShape& shape : shapes.qkv)
      block.qkv.push_back(linear(block.group, shape, spec_.initial_deviation));
    for (const std::string& name : {names.query_norm, names.key_norm}) {
      if (!name.empty()) block.head_norms.push_back(norm(shapes.prefix + name, spec_.head_size, spec_.norm_epsilon));
    }
    block.attention_out = linear(block.group, shapes.attention_out, spec_.initial_residual_deviation);
    block.mlp_norm = norm(shapes.prefix + names.mlp_norm, spec_.hidden_size, spec_.norm_epsilon);
    for (const LinearShape& shape : shapes.mlp_in)
      block.mlp_in.push_back(linear(block.group, shape, spec_.initial_deviation));
    block.mlp_down = linear(block.group, shapes.mlp_down, spec_.initial_residual_deviation);
    return block;
  }

  // A slice is about the size of a block, so a buffer for gathering one serves the other.
  std::vector<VocabularySlice> vocabulary_table(const std::string& name) {
    const int64_t padded = model_.padded_vocab_size;
    const int64_t like_a_block = 2 * (spec_.query_width() + spec_.key_width() + spec_.hidden);
    const int64_t step = round_up(std::max(like_a_block, ceil_div(padded, kMaxVocabularySlices)), kVocabularyMultiple);
    model_.shapes[name] = {spec_.vocab_size, spec_.hidden_size};
    std::vector<VocabularySlice> slices;
    for (int64_t first = 0; first < padded; first += step) {
      const TensorPart part{.name = name,
                            .first = first * spec_.hidden_size,
                            .count = std::min(step, spec_.vocab_size - first) * spec_.hidden_size,
                            .fill = Fill::normal,
                            .spread = spec_.initial_deviation};
      slices.push_back(
          {first, {place(add_group(GroupKind::embedding), part, std::min(step, padded - first), spec_.hidden_size)}});
    }
    return slices;
  }

  Parameter positions(int64_t length) {
    if (spec_.positions == Positions::learned) {
      return matrix(add_group(GroupKind::embedding), spec_.names.base + spec_.names.positions + ".weight",
                    spec_.max_positions, spec_.hidden_size, spec_.initial_deviation);
    }
    const bool rotary = spec_.positions == Positions::rotary;
    const int64_t cols = rotary ? spec_.head_size : spec_.hidden_size;
    const TensorPart part{.count = length * cols, .fill = rotary ? Fill::rotations : Fill::sinusoids};
    return place(add_group(GroupKind::constants), part, length, cols);
  }

  std::vector<VocabularySlice> head() {
    const std::string& module = spec_.names.head;
    auto slices = spec_.tied_head ? model_.embedding : vocabulary_table(module + ".weight");
    Linear whole;
    if (spec_.head_bias) whole.bias = vector(module + ".bias", spec_.vocab_size, Fill::zeros, model_.padded_vocab_size);
    adapt(whole, {module, spec_.hidden_size, spec_.vocab_size}, model_.padded_vocab_size);
    for (auto& [first, table] : slices) {
      if (whole.bias) table.bias = {whole.bias.group, whole.bias.offset + first, 1, table.outputs()};
      table.lora_a = whole.lora_a;
      table.lora_b = whole.lora_b.slice_rows(first, table.outputs());
      table.lora_scale = whole.lora_scale;
    }
    return slices;
  }

 private:
  // Appends `part` to a group as a matrix, which may be larger than the part.
  Parameter place(GroupId id, TensorPart part, int64_t rows, int64_t cols) {
    ParameterGroup& group = model_.groups[id];
    part.offset = group.elements;
    group.elements += round_up(rows * cols, kQuantisationBlock);
    group.parts.push_back(part);
    return {id, part.offset, rows, cols};
  }

  Parameter matrix(GroupId group, const std::string& name, int64_t rows, int64_t cols, float deviation) {
    model_.shapes[name] = {rows, cols};
    return place(group, {.name = name, .count = rows * cols, .fill = Fill::normal, .spread = deviation}, rows, cols);
  }

  Parameter vector(const std::string& name, int64_t length, Fill fill, int64_t padded_length = 0) {
    model_.shapes[name] = {length};
    return place(model_.vectors, {.name = name, .count = length, .fill = fill}, 1, std::max(length, padded_length));
  }

  Linear linear(GroupId group, const LinearShape& shape, float deviation) {
    const int64_t rows = spec_.input_major ? shape.inputs : shape.outputs;
    Linear layer{
        .weight = matrix(group, shape.module + ".weight", rows, shape.inputs * shape.outputs / rows, deviation),
        .input_major = spec_.input_major};
    if (shape.has_bias) layer.bias = vector(shape.module + ".bias", shape.outputs, Fill::zeros);
    adapt(layer, shape, shape.outputs);
    return layer;
  }

  // As in PEFT, A starts as a linear layer would and B as zero, so training starts from the base model.
  void adapt(Linear& layer, const LinearShape& shape, int64_t padded_outputs) {
    const LoraSpec& lora = model_.lora;
    if (!lora.modules.contains(shape.module)) return;
    const TensorPart a{.name = lora_a_name(shape.module),
                       .count = lora.rank * shape.inputs,
                       .fill = Fill::uniform,
                       .spread = 1 / std::sqrt(static_cast<float>(shape.inputs))};
    const TensorPart b{.name = lora_b_name(shape.module), .count = shape.outputs * lora.rank};
    model_.adapter_shapes[a.name] = {lora.rank, shape.inputs};
    model_.adapter_shapes[b.name] = {shape.outputs, lora.rank};
    layer.lora_a = place(model_.adapters, a, lora.rank, shape.inputs);
    layer.lora_b = place(model_.adapters, b, padded_outputs, lora.rank);
    layer.lora_scale = lora.scale;
  }

  Architecture& model_;
  const ModelSpec& spec_;
};

}  // namespace

std::vector<TensorPart> ParameterGroup::parts_within(int64_t first, int64_t count) const {
  std::vector<TensorPart> pieces;
  for (const TensorPart& part : parts) {
    const int64_t begin = std::max(first, part.offset);
    const int64_t end = std::min(first + count, part.offset + part.count);
    if (begin >= end) continue;
    pieces.push_back({part.name, part.first + begin - part.offset, begin, end - begin, part.fill, part.spread});
  }
  return pieces;
}

Architecture::Architecture(ModelSpec model_spec, int64_t length, LoraSpec lora_spec)
    : spec(std::move(model_spec)),
      lora(std::move(lora_spec)),
      padded_vocab_size(round_up(spec.vocab_size, kVocabularyMultiple)) {
  Builder builder(*this);
  vectors = builder.add_group(GroupKind::vectors);
  if (!lora.modules.empty()) adapters = builder.add_group(GroupKind::adapters);
  embedding = builder.vocabulary_table(spec.embedding_name());
  positions = builder.positions(length);
  for (int64_t index = 0; index < spec.blocks; ++index) blocks.push_back(builder.block(index));
  final_norm = builder.norm(spec.names.base + spec.names.final_norm, spec.hidden_size, spec.final_norm_epsilon);
  head = builder.head();
}

int64_t count_elements(const TensorShapes& shapes) {
  int64_t count = 0;
  for (const auto& [name, shape] : shapes)
    count += std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies<>());
  return count;
}

}  // namespace finetune
