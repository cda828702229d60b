#include "model/architecture.hpp"

#include <algorithm>
#include <cmath>

#include "core/arithmetic.hpp"
#include "model/layers/layer_builder.hpp"

namespace finetune {
namespace {

// Tensor cores want this of the vocabulary.
constexpr int64_t kVocabularyMultiple = 128;
constexpr int64_t kMaxVocabularySlices = 16;

// A slice takes about the bytes of a block, so a buffer for gathering one serves the other.
EmbeddingTable declare_table(LayerBuilder& builder, Architecture& model, const std::string& name, int64_t width) {
  const ModelSpec& spec = model.spec;
  const AttentionSpec& attention = spec.layers.front().attention;
  const FeedForwardSpec& feed_forward = spec.layers.front().feed_forward;
  const int64_t padded = model.padded_vocab_size;
  const int64_t block_rows = 2 * (attention.query_size() + attention.key_size() + feed_forward.intermediate_size);
  const int64_t like_a_block = model.lora.nf4 ? block_rows / 4 : block_rows;
  const int64_t rows_as_wide_as_stream = std::max(like_a_block, ceil_div(padded, kMaxVocabularySlices));
  const int64_t step = round_up(ceil_div(rows_as_wide_as_stream * spec.hidden_size, width), kVocabularyMultiple);
  model.shapes[name] = {spec.vocab_size, width};
  EmbeddingTable slices;
  for (int64_t first = 0; first < padded; first += step) {
    const TensorPart part{.name = name,
                          .first = first * width,
                          .count = std::min(step, spec.vocab_size - first) * width,
                          .fill = Fill::normal,
                          .spread = spec.init_std};
    const int64_t rows = std::min(step, padded - first);
    const Parameter weight = builder.place(builder.add_group(GroupKind::embedding), {part}, rows, width);
    slices.push_back({first, {.inputs = width, .outputs = rows, .weights = {{weight, 0, rows}}}});
  }
  return slices;
}

PerLayerEmbedding declare_per_layer(LayerBuilder& builder, Architecture& model) {
  const ModelSpec& spec = model.spec;
  const std::string& base = spec.names.base;
  const PerLayerNames& names = spec.names.per_layer;
  const int64_t width = spec.num_layers() * spec.per_layer_size;
  PerLayerEmbedding layer{declare_table(builder, model, base + names.embedding.hf + ".weight", width),
                          builder.add_group(GroupKind::matrices)};
  layer.projection = builder.input_projection({base, layer.group}, {names.projection}, {width}, /*bias=*/false);
  layer.projection.scale = 1 / std::sqrt(static_cast<float>(spec.hidden_size));
  layer.norm = builder.norm(base + names.norm.hf, spec.per_layer_size, spec.final_norm);
  return layer;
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
  const auto sine_or_cosine = [frequencies = inverse_frequencies(10000, spec.hidden_size)](int64_t row, int64_t col) {
    const double angle = static_cast<double>(row) * frequencies[col % std::ssize(frequencies)];
    return col < std::ssize(frequencies) ? std::sin(angle) : std::cos(angle);
  };
  return builder.constant(length, spec.hidden_size, sine_or_cosine);
}

std::vector<VocabularySlice> declare_head(LayerBuilder& builder, Architecture& model) {
  const ModelSpec& spec = model.spec;
  const std::string& module = spec.names.head.hf;
  auto slices = spec.tied_head ? model.embedding : declare_table(builder, model, module + ".weight", spec.hidden_size);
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

EmbeddingTable declare_trained_tokens(LayerBuilder& builder, Architecture& model, const std::string& module) {
  const std::vector<TokenId>& tokens = model.lora.tokens;
  const int64_t width = model.spec.hidden_size;
  const TensorPart part{.name = token_rows_name(module),
                        .count = std::ssize(tokens) * width,
                        .fill = Fill::normal,
                        .spread = model.spec.init_std};
  model.adapter_shapes[part.name] = {std::ssize(tokens), width};
  model.token_tables[part.name] = module + ".weight";
  const Parameter all = builder.place(model.adapters, {part}, std::ssize(tokens), width);
  EmbeddingTable runs;
  for (int64_t first = 0, count = 0; first < all.rows; first += count) {
    for (count = 1; first + count < all.rows && tokens[first + count] == tokens[first] + count;) ++count;
    runs.push_back(
        {tokens[first], {.inputs = width, .outputs = count, .weights = {{all.slice_rows(first, count), 0, count}}}});
  }
  return runs;
}

}  // namespace

Architecture::Architecture(ModelSpec model_spec, int64_t length, LoraSpec lora_spec)
    : spec(std::move(model_spec)),
      lora(std::move(lora_spec)),
      padded_vocab_size(round_up(spec.vocab_size, kVocabularyMultiple)) {
  LayerBuilder builder(*this, spec, lora, length);
  embedding = declare_table(builder, *this, spec.embedding_name(), spec.hidden_size);
  position_embedding = declare_positions(builder, *this, length);
  if (spec.per_layer_size > 0) per_layer = declare_per_layer(builder, *this);
  for (int64_t index = 0; index < spec.num_layers(); ++index) blocks.emplace_back(builder, index);
  final_norm = builder.norm(spec.names.base + spec.names.final_norm.hf, spec.hidden_size, spec.final_norm);
  head = declare_head(builder, *this);
  if (lora.tokens.empty()) return;
  trained_embedding = declare_trained_tokens(builder, *this, spec.names.base + spec.names.embedding.hf);
  if (spec.tied_head) trained_head = trained_embedding;
  if (!spec.tied_head && lora.head_tokens) trained_head = declare_trained_tokens(builder, *this, spec.names.head.hf);
  for (VocabularySlice& run : trained_head) run.table.scale = spec.logit_scale;
}

}  // namespace finetune
