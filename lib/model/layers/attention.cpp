#include "model/layers/attention.hpp"

#include "core/error.hpp"

namespace finetune {
namespace {

struct AttentionLayer final : Sublayer {
  std::unique_ptr<SublayerPass> start(const Pass& pass, const LayerInputs& inputs) const override;
  // The KV cache has a token's keys and values side by side.
  Tensor take_cache(const Pass& pass, int64_t capacity) const override {
    return pass.operands(capacity, 2 * spec.key_size());
  }

  bool has_rope_kernel() const { return rope_table || query_norm.weight; }

  AttentionSpec spec;
  // These are optional.
  NormLayer query_norm;
  NormLayer key_norm;
  Parameter rope_table;
};

class AttentionPass final : public SublayerPass {
 public:
  AttentionPass(const Pass& pass, const AttentionLayer& layer, const LayerInputs& inputs)
      : pass_(pass),
        layer_(layer),
        spec_(layer.spec),
        inputs_(inputs),
        tokens_(inputs.tokens.count()),
        qkv_(pass.operands(tokens_, layer.input.outputs)),
        // The norms' backward pass reads their inputs, so with them it is not done in place.
        qk_(spec_.qk_norm ? pass.operands(tokens_, queries_and_keys(qkv_).cols) : queries_and_keys(qkv_)),
        lse_(pass.floats(tokens_, spec_.heads)),
        attended_(pass.operands(tokens_, spec_.query_size())) {}

  Tensor projected() override { return qkv_; }

  void forward() override {
    if (layer_.has_rope_kernel()) pass_.device.rope(qk_, qkv_, rope());
    pass_.device.attention(attended_, lse_, inputs_.cache ? through_cache(operands()) : operands());
  }

  Tensor hidden() override { return attended_; }

  Backward backward(Tensor attended_gradient, bool /*wants_hidden*/) override {
    const Tensor gradient = pass_.operands(tokens_, qkv_.cols);
    pass_.device.attention_backward({queries(gradient), keys(gradient), values(gradient)},
                                    pass_.floats(tokens_, spec_.heads), attended_gradient, attended_, lse_, operands());
    if (layer_.has_rope_kernel()) {
      const RopeGradients of_norms{pass_.gradient(layer_.query_norm.weight), pass_.gradient(layer_.key_norm.weight)};
      pass_.device.rope_backward(queries_and_keys(gradient), of_norms, qkv_, rope());
    }
    return {gradient, attended_};
  }

 private:
  Tensor queries(Tensor x) const { return x.slice_cols(0, spec_.query_size()); }
  Tensor keys(Tensor x) const { return x.slice_cols(spec_.query_size(), spec_.key_size()); }
  Tensor queries_and_keys(Tensor x) const { return x.slice_cols(0, spec_.query_size() + spec_.key_size()); }
  Tensor values(Tensor x) const { return x.slice_cols(spec_.query_size() + spec_.key_size(), spec_.key_size()); }

  Rope rope() const {
    return {.head_size = spec_.head_size,
            .query_cols = spec_.query_size(),
            .bias = pass_.weights(layer_.input.bias),
            .query_weight = pass_.weights(layer_.query_norm.weight),
            .key_weight = pass_.weights(layer_.key_norm.weight),
            .epsilon = layer_.query_norm.epsilon,
            .table = pass_.weights(layer_.rope_table),
            .positions = inputs_.tokens.positions.indices};
  }

  Attention operands() const {
    const AttentionMask& mask = inputs_.tokens.masks.at(spec_.window);
    return {.q = queries(qk_),
            .k = keys(qk_),
            .v = values(qkv_),
            .window_left = mask.window_left,
            .head_size = spec_.head_size,
            .dropout = spec_.dropout ? inputs_.dropout_at(DropoutSite::probabilities) : Dropout{},
            .scale = spec_.scale,
            .seen_pairs = mask.seen_pairs};
  }

  // Appends the new keys and values to the KV cache, and attends to all of it.
  Attention through_cache(Attention fresh) const {
    int64_t column = 0;
    for (Tensor* part : {&fresh.k, &fresh.v}) {
      const Tensor cached = inputs_.cache.slice_cols(column, part->cols);
      pass_.device.copy(cached.slice_rows(cached.rows - tokens_, tokens_), *part, Write::replace);
      column += part->cols;
      *part = cached;
    }
    return fresh;
  }

  const Pass& pass_;
  const AttentionLayer& layer_;
  const AttentionSpec& spec_;
  const LayerInputs& inputs_;
  int64_t tokens_;
  Tensor qkv_;
  Tensor qk_;  // as attention reads them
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
  layer->input = builder.input_projection(block, names.attention.inputs,
                                          {spec.query_size(), spec.key_size(), spec.key_size()}, spec.qkv_bias);
  if (spec.qk_norm) {
    expect(spec.qk_norm->kind == NormKind::rms, "the QK norms are RMSNorm");
    layer->query_norm = builder.norm(block.prefix + names.query_norm.hf, spec.head_size, *spec.qk_norm);
    layer->key_norm = builder.norm(block.prefix + names.key_norm.hf, spec.head_size, *spec.qk_norm);
  }
  if (spec.rope) layer->rope_table = builder.rope_table(spec.rope->frequencies(spec.head_size));
  layer->adds_input_bias = layer->has_rope_kernel();
  layer->output = builder.output_projection(block, names.attention.output, spec.query_size(), spec.output_bias);
  return layer;
}

}  // namespace finetune
