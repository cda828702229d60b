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

  AttentionSpec spec;
  std::vector<NormLayer> qk_norms;  // of the queries and the keys, or none
  Parameter rope_table;             // optional
};

class AttentionPass final : public SublayerPass {
 public:
  AttentionPass(const Pass& pass, const AttentionLayer& layer, const LayerInputs& inputs)
      : pass_(pass),
        layer_(layer),
        inputs_(inputs),
        tokens_(inputs.tokens.count()),
        qkv_(layer.input.take_outputs(pass, tokens_)),
        lse_(pass.floats(tokens_, layer.spec.heads)),
        attended_(pass.operands(tokens_, layer.spec.query_size())) {
    for (size_t i = 0; i < layer.qk_norms.size(); ++i) {
      const Tensor input = pass.floats(tokens_, layer.input.widths[i]);
      qk_norms_.push_back({input, pass.floats(by_head(input).rows, 2)});
    }
  }

  // attended = attention(rope(qk_norm(qkv(normed))))
  void forward(Tensor normed) override {
    std::vector<Tensor> projected = qkv_.by_part;
    for (size_t i = 0; i < qk_norms_.size(); ++i) projected[i] = qk_norms_[i].input;
    layer_.input.forward(pass_, projected, normed);
    for (size_t i = 0; i < qk_norms_.size(); ++i) {
      const auto& [input, statistics] = qk_norms_[i];
      pass_.device.norm(by_head(qkv_.by_width[i]), statistics, by_head(input), layer_.qk_norms[i].weights(pass_));
    }
    rope(qkv_, /*inverse=*/false);
    pass_.device.attention(attended_, lse_, inputs_.cache ? through_cache(operands()) : operands());
  }

  Tensor hidden() override { return attended_; }
  Tensor take_hidden_gradient(Tensor hidden) override { return pass_.operands(hidden.rows, hidden.cols); }

  std::vector<Tensor> backward(Tensor attended_gradient) override {
    const LinearOutputs gradients = layer_.input.take_outputs(pass_, tokens_);
    const std::vector<Tensor>& qkv = gradients.by_width;
    pass_.device.attention_backward({qkv[0], qkv[1], qkv[2]}, pass_.floats(tokens_, layer_.spec.heads),
                                    attended_gradient, attended_, lse_, operands());
    rope(gradients, /*inverse=*/true);
    for (size_t i = 0; i < qk_norms_.size(); ++i) qk_norm_backward(i, qkv[i]);
    return gradients.by_part;
  }

 private:
  struct SavedNorm {
    Tensor input;  // fp32
    Tensor statistics;
  };

  // One row for each head of each token.
  Tensor by_head(Tensor x) const { return x.reshape(x.elements() / layer_.spec.head_size, layer_.spec.head_size); }

  // A norm's backward pass is all fp32, so the gradient is widened for it.
  void qk_norm_backward(size_t i, Tensor gradient) const {
    const Arena::Scope scope(pass_.arena);
    const auto& [input, statistics] = qk_norms_[i];
    const Tensor out_gradient = pass_.floats(tokens_, input.cols);
    const Tensor input_gradient = pass_.floats(tokens_, input.cols);
    pass_.device.copy(out_gradient, gradient, Write::replace);
    pass_.device.zero(input_gradient);
    layer_.qk_norms[i].backward(pass_, by_head(input_gradient), by_head(out_gradient), statistics, by_head(input));
    pass_.device.copy(gradient, input_gradient, Write::replace);
  }

  void rope(const LinearOutputs& qkv, bool inverse) const {
    if (!layer_.rope_table) return;
    const Rope angles{pass_.weights(layer_.rope_table), inputs_.tokens.positions.indices, inverse};
    for (const Tensor& x : {qkv.by_width[0], qkv.by_width[1]}) pass_.device.rope(x, angles);
  }

  Attention operands() const {
    const AttentionSpec& spec = layer_.spec;
    return {.q = qkv_.by_width[0],
            .k = qkv_.by_width[1],
            .v = qkv_.by_width[2],
            .window_left = inputs_.tokens.window_left.at(spec.window),
            .head_size = spec.head_size,
            .dropout = spec.dropout ? inputs_.dropout_at(DropoutSite::probabilities) : Dropout{},
            .scale = spec.scale};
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
  const LayerInputs& inputs_;
  int64_t tokens_;
  LinearOutputs qkv_;
  Tensor lse_;
  Tensor attended_;
  std::vector<SavedNorm> qk_norms_;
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
    expect(layer->input.parts.size() == 3, "queries and keys that are normalised have projections of their own");
    for (const ModuleName& name : {names.query_norm, names.key_norm}) {
      layer->qk_norms.push_back(builder.norm(block.prefix + name.hf, spec.head_size, *spec.qk_norm));
    }
  }
  if (spec.rope) layer->rope_table = builder.rope_table(spec.rope->frequencies(spec.head_size));
  layer->output = builder.output_projection(block, names.attention.output, spec.query_size(), spec.output_bias);
  return layer;
}

}  // namespace finetune
