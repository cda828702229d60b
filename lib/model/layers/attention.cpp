#include "model/layers/attention.hpp"

#include "core/error.hpp"

namespace finetune {
namespace {

// Its projection gives the gates, the queries, the keys and the values, or as many of those as it has.
struct AttentionLayer final : Sublayer {
  std::unique_ptr<SublayerPass> start(const Pass& pass, const LayerInputs& inputs) const override;
  // The KV cache has a token's keys and values side by side.
  Tensor take_cache(const Pass& pass, int64_t capacity) const override {
    return spec.kv_source ? Tensor{} : pass.operands(capacity, 2 * spec.key_size());
  }

  bool has_rope_kernel() const { return rope.angles || query_norm.weight; }
  int64_t gate_cols() const { return spec.output_gate ? spec.query_size() : 0; }
  int64_t key_cols() const { return spec.kv_source ? 0 : spec.key_size(); }

  AttentionSpec spec;
  // These are optional.
  NormLayer query_norm;
  NormLayer key_norm;
  RopeTables rope;
  Parameter value_weight;  // ones
};

class AttentionPass final : public SublayerPass {
 public:
  AttentionPass(const Pass& pass, const AttentionLayer& layer, const LayerInputs& inputs)
      : pass_(pass),
        layer_(layer),
        spec_(layer.spec),
        inputs_(inputs),
        tokens_(inputs.tokens.count()),
        projected_(pass.operands(tokens_, layer.input.outputs)),
        qkv_(without_gates(projected_)),
        // The norms' backward pass reads their inputs, so with them it is not done in place.
        qk_(spec_.qk_norm ? pass.operands(tokens_, queries_and_keys(qkv_).cols) : queries_and_keys(qkv_)),
        normed_values_(layer.value_weight ? pass.operands(tokens_, spec_.key_size()) : Tensor{}),
        lse_(pass.floats(tokens_, spec_.heads)),
        attended_(pass.operands(tokens_, spec_.query_size())) {}

  Tensor projected() override { return projected_; }

  void forward() override {
    if (layer_.has_rope_kernel()) pass_.device.rope(qk_, qkv_, rope());
    if (normed_values_) pass_.device.rope(normed_values_, values(qkv_), value_norm());
    const Attention attention = operands();
    if (inputs_.cache) return attend_through_cache(attention);
    if (const Tensor shared = inputs_.shared_kv.values; shared && !spec_.kv_source) {
      pass_.device.copy(half(shared, 0), attention.k, Write::replace);
      pass_.device.copy(half(shared, 1), attention.v, Write::replace);
    }
    pass_.device.attention(attended_, lse_, attention);
  }

  Tensor hidden() override {
    if (!spec_.output_gate) return attended_;
    const Tensor gated = pass_.operands(tokens_, attended_.cols);
    pass_.device.glu(gated, gates(projected_), attended_, {Activation::sigmoid});
    return gated;
  }

  Backward backward(Tensor hidden_gradient, bool /*wants_hidden*/) override {
    Backend& device = pass_.device;
    const Tensor projected_gradient = pass_.operands(tokens_, projected_.cols);
    const Tensor gradient = without_gates(projected_gradient);
    const Tensor attended_gradient =
        spec_.output_gate ? gate_backward(gates(projected_gradient), hidden_gradient) : hidden_gradient;
    const auto spare = [&] { return pass_.operands(tokens_, spec_.key_size()); };
    const AttentionGradients of{queries(gradient), spec_.kv_source ? spare() : keys(gradient),
                                spec_.kv_source || spec_.values_are_keys ? spare() : values(gradient)};
    device.attention_backward(of, pass_.floats(tokens_, spec_.heads), attended_gradient, attended_, lse_, operands());
    if (const Tensor shared = inputs_.shared_kv.gradient) {
      for (const auto& [own, sum] : {std::pair(of.k, half(shared, 0)), {of.v, half(shared, 1)}})
        device.copy(spec_.kv_source ? sum : own, spec_.kv_source ? own : sum, Write::add);
    }
    if (layer_.has_rope_kernel()) {
      const RopeGradients of_norms{pass_.gradient(layer_.query_norm.weight), pass_.gradient(layer_.key_norm.weight)};
      device.rope_backward(queries_and_keys(gradient), of_norms, qkv_, rope());
    }
    if (normed_values_) device.rope_backward(of.v, {}, values(qkv_), value_norm());
    if (spec_.values_are_keys && !spec_.kv_source) device.copy(of.k, of.v, Write::add);
    return {projected_gradient, spec_.output_gate ? hidden_gradient : attended_};
  }

 private:
  Tensor gates(Tensor x) const { return x.slice_cols(0, layer_.gate_cols()); }
  Tensor without_gates(Tensor x) const { return x.slice_cols(layer_.gate_cols(), x.cols - layer_.gate_cols()); }
  Tensor queries(Tensor x) const { return x.slice_cols(0, spec_.query_size()); }
  Tensor keys(Tensor x) const { return x.slice_cols(spec_.query_size(), spec_.key_size()); }
  Tensor queries_and_keys(Tensor x) const { return x.slice_cols(0, spec_.query_size() + layer_.key_cols()); }
  Tensor values(Tensor x) const { return x.slice_cols(x.cols - spec_.key_size(), spec_.key_size()); }
  Tensor half(Tensor kv, int64_t index) const { return kv.slice_cols(index * spec_.key_size(), spec_.key_size()); }

  Rope rope() const {
    const Tensor query_weight = pass_.weights(layer_.query_norm.weight);
    return {.head_size = spec_.head_size,
            .query_cols = spec_.query_size(),
            .bias = layer_.adds_input_bias ? pass_.weights(layer_.input.bias) : Tensor{},
            .query_weight = query_weight,
            .key_weight = spec_.kv_source ? query_weight : pass_.weights(layer_.key_norm.weight),
            .epsilon = layer_.query_norm.epsilon,
            .table = pass_.weights(layer_.rope.angles),
            .positions = inputs_.tokens.rope_rows,
            .weight_offset = layer_.query_norm.weight_offset,
            .query_scales = pass_.weights(layer_.rope.query_scales)};
  }

  // The values go through the kernel of the QK norms, as if they were queries.
  Rope value_norm() const {
    const Tensor ones = pass_.weights(layer_.value_weight);
    return {spec_.head_size, spec_.key_size(), {}, ones, ones, layer_.query_norm.epsilon};
  }

  Attention operands() const {
    const AttentionMask& mask = inputs_.tokens.masks.at(spec_.window);
    return {.q = queries(qk_),
            .k = spec_.kv_source ? half(inputs_.shared_kv.values, 0) : keys(qk_),
            .v = spec_.kv_source  ? half(inputs_.shared_kv.values, 1)
                 : normed_values_ ? normed_values_
                                  : values(qkv_),
            .window_left = mask.window_left,
            .head_size = spec_.head_size,
            .dropout = spec_.dropout ? inputs_.dropout_at(DropoutSite::probabilities) : Dropout{},
            .scale = spec_.scale,
            .seen_pairs = mask.seen_pairs,
            .softcap = spec_.softcap};
  }

  // Adds the new keys and values to the KV cache. The texts that have one new token then share a call.
  void attend_through_cache(const Attention& fresh) const {
    const DeviceTokens& tokens = inputs_.tokens;
    if (!spec_.kv_source) {
      pass_.device.put_rows(half(inputs_.cache, 0), fresh.k, tokens.cache_rows);
      pass_.device.put_rows(half(inputs_.cache, 1), fresh.v, tokens.cache_rows);
    }
    const auto attend = [&](int64_t first, int64_t count, Tensor cache, Tensor own_keys, int64_t seen_pairs) {
      Attention part = fresh;
      part.q = fresh.q.slice_rows(first, count);
      part.k = half(cache, 0);
      part.v = half(cache, 1);
      part.window_left = fresh.window_left.slice_cols(first, count);
      part.own_keys = own_keys;
      part.seen_pairs = seen_pairs;
      pass_.device.attention(attended_.slice_rows(first, count), lse_.slice_rows(first, count), part);
    };
    int64_t row = 0;
    int64_t seen_pairs = 0;
    auto run = tokens.runs.begin();
    for (; run != tokens.runs.end() && run->count == 1; ++run, ++row)
      seen_pairs += std::min(run->cached + 1, spec_.window > 0 ? spec_.window : INT64_MAX);
    if (row > 0) attend(0, row, inputs_.cache, tokens.cache_rows.slice_cols(0, row), seen_pairs);
    for (; run != tokens.runs.end(); row += run++->count) {
      const int64_t keys = run->cached + run->count;
      attend(row, run->count, inputs_.cache.slice_rows(run->cache_row, keys), {}, run->count * keys);
    }
  }

  // Returns the gradient of attention's own output, and replaces `hidden_gradient` by the gated output. It works on
  // copies, because attention's backward pass still reads that output.
  Tensor gate_backward(Tensor gate_gradient, Tensor hidden_gradient) const {
    const Tensor attended_gradient = pass_.operands(tokens_, attended_.cols);
    pass_.device.copy(gate_gradient, gates(projected_), Write::replace);
    pass_.device.copy(attended_gradient, attended_, Write::replace);
    pass_.device.glu_backward(gate_gradient, attended_gradient, hidden_gradient, hidden_gradient,
                              {Activation::sigmoid});
    return attended_gradient;
  }

  const Pass& pass_;
  const AttentionLayer& layer_;
  const AttentionSpec& spec_;
  const LayerInputs& inputs_;
  int64_t tokens_;
  Tensor projected_;
  Tensor qkv_;
  Tensor qk_;  // as attention reads them
  Tensor normed_values_;
  Tensor lse_;
  Tensor attended_;
};

std::unique_ptr<SublayerPass> AttentionLayer::start(const Pass& pass, const LayerInputs& inputs) const {
  return std::make_unique<AttentionPass>(pass, *this, inputs);
}

}  // namespace

std::shared_ptr<const Sublayer> declare_attention(LayerBuilder& builder, const BlockScope& block,
                                                  const AttentionSpec& spec) {
  const ModuleNames& names = builder.spec().names;
  auto layer = std::make_shared<AttentionLayer>();
  layer->spec = spec;
  std::vector<int64_t> widths{layer->gate_cols() + spec.query_size(), spec.key_size(), spec.key_size()};
  widths.resize(spec.kv_source ? 1 : spec.values_are_keys ? 2 : 3);
  std::vector<ModuleName> inputs = names.attention.inputs;
  inputs.resize(std::min(inputs.size(), widths.size()));
  layer->input = builder.input_projection(block, inputs, widths, spec.qkv_bias, spec.output_gate ? spec.head_size : 0);
  if (spec.qk_norm) {
    expect(spec.qk_norm->kind == NormKind::rms, "the QK norms are RMSNorm");
    layer->query_norm = builder.norm(block.prefix + names.query_norm.hf, spec.head_size, *spec.qk_norm);
    if (!spec.kv_source)
      layer->key_norm = builder.norm(block.prefix + names.key_norm.hf, spec.head_size, *spec.qk_norm);
  }
  expect(spec.qk_norm || !(spec.value_norm || spec.values_are_keys), "values are normed only beside keys that are");
  if (spec.value_norm && !spec.kv_source)
    layer->value_weight = builder.constant(1, spec.head_size, [](int64_t, int64_t) { return 1.0; });
  if (spec.rope) layer->rope = builder.rope_tables(*spec.rope);
  layer->adds_input_bias = layer->has_rope_kernel() && !spec.output_gate && !spec.value_norm;
  layer->output = builder.output_projection(block, names.attention.output, spec.query_size(), spec.output_bias);
  return layer;
}

}  // namespace finetune
