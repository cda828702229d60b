#include "model/architecture.hpp"

#include <algorithm>

#include "core/arithmetic.hpp"
#include "model/layers/layer_builder.hpp"

namespace finetune {
namespace {

// Tensor cores want this of the vocabulary.
constexpr int64_t kVocabularyMultiple = 128;
constexpr int64_t kMaxVocabularySlices = 16;

// A slice takes about the bytes of a block, so a buffer for gathering one serves the other.
std::vector<VocabularySlice> declare_table(LayerBuilder& builder, Architecture& model, const std::string& name) {
  const ModelSpec& spec = model.spec;
  const AttentionSpec& attention = spec.layers.front().attention;
  const FeedForwardSpec& feed_forward = spec.layers.front().feed_forward;
  const int64_t padded = model.padded_vocab_size;
  const int64_t block_rows = 2 * (attention.query_size() + attention.key_size() + feed_forward.intermediate_size);
  const int64_t like_a_block = model.lora.nf4 ? block_rows / 4 : block_rows;
  const int64_t step = round_up(std::max(like_a_block, ceil_div(padded, kMaxVocabularySlices)), kVocabularyMultiple);
  model.shapes[name] = {spec.vocab_size, spec.hidden_size};
  std::vector<VocabularySlice> slices;
  for (int64_t first = 0; first < padded; first += step) {
    const TensorPart part{.name = name,
                          .first = first * spec.hidden_size,
                          .count = std::min(step, spec.vocab_size - first) * spec.hidden_size,
                          .fill = Fill::normal,
                          .spread = spec.init_std};
    const int64_t rows = std::min(step, padded - first);
    const Parameter weight = builder.place(builder.add_group(GroupKind::embedding), {part}, rows, spec.hidden_size);
    slices.push_back({first, {.inputs = spec.hidden_size, .outputs = rows, .weights = {{weight, 0, rows}}}});
  }
  return slices;
}

Parameter declare_positions(LayerBuilder& builder, Architecture& model, int64_t length) {
  const ModelSpec& spec = model.spec;
  if (spec.position_embedding == PositionEmbedding::learned) {
    model.positions = builder.add_group(GroupKind::embedding);
    return builder.matrix(model.positions, spec.names.base + spec.names.positions.hf + ".weight", spec.max_positions,
                          spec.hidden_size, spec.init_std);
  }
  const bool sinusoidal = spec.position_embedding == PositionEmbedding::sinusoidal;
  if (sinusoidal || spec.rope()) model.positions = builder.add_group(GroupKind::constants);
  if (!sinusoidal) return {};
  const TensorPart part{.count = length * spec.hidden_size,
                        .fill = Fill::sinusoids,
                        .frequencies = inverse_frequencies(10000, spec.hidden_size)};
  return builder.place(model.positions, {part}, length, spec.hidden_size);
}

std::vector<VocabularySlice> declare_head(LayerBuilder& builder, Architecture& model) {
  const ModelSpec& spec = model.spec;
  const std::string& module = spec.names.head.hf;
  auto slices = spec.tied_head ? model.embedding : declare_table(builder, model, module + ".weight");
  Linear whole{.inputs = spec.hidden_size, .outputs = model.padded_vocab_size};
  if (spec.head_bias)
    whole.bias = builder.vector(module + ".bias", spec.vocab_size, Fill::zeros, model.padded_vocab_size);
  builder.adapt(whole, {{module, spec.hidden_size, spec.vocab_size}});
  for (auto& [first, table] : slices) {
    if (whole.bias) table.bias = {whole.bias.group, whole.bias.offset + first, 1, table.outputs};
    table.scale = spec.logit_scale;
    table.lora_a = whole.lora_a;
    for (const LinearPart& b : whole.lora_b)
      table.lora_b.push_back({b.matrix.slice_rows(first, table.outputs), 0, table.outputs});
    table.lora_scale = whole.lora_scale;
    model.groups[table.weights.front().matrix.group].in_head = true;
  }
  return slices;
}

}  // namespace

Architecture::Architecture(ModelSpec model_spec, int64_t length, LoraSpec lora_spec)
    : spec(std::move(model_spec)),
      lora(std::move(lora_spec)),
      padded_vocab_size(round_up(spec.vocab_size, kVocabularyMultiple)) {
  LayerBuilder builder(*this, spec, lora, length);
  embedding = declare_table(builder, *this, spec.embedding_name());
  position_embedding = declare_positions(builder, *this, length);
  for (int64_t index = 0; index < spec.num_layers(); ++index) blocks.emplace_back(builder, index);
  final_norm = builder.norm(spec.names.base + spec.names.final_norm.hf, spec.hidden_size, spec.final_norm);
  head = declare_head(builder, *this);
}

}  // namespace finetune
