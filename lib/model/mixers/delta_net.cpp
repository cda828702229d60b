#include "model/mixers/delta_net.hpp"

#include <algorithm>

#include "model/mixers/filter.hpp"

namespace finetune {
namespace {

// The delta rule takes this many tokens at a call. Only the states between calls are saved, and the backward pass works
// out those between chunks again, so its scratch space does not grow with the text.
constexpr int64_t kSegmentTokens = 16 * int64_t{kDeltaChunk};

struct DeltaNetLayer final : Sublayer {
  std::unique_ptr<SublayerPass> start(const Pass& pass, const LayerInputs& inputs) const override;
  // The filter's last inputs, and then the delta rule's state.
  int64_t state_size() const override { return history_elements() + state_rows() * spec.value_size; }

  int64_t history_elements() const { return filter.history() * spec.convolved_cols(); }
  int64_t state_rows() const { return spec.heads * spec.key_size; }

  DeltaNetSpec spec;
  FilterLayer filter;
  Parameter log_rate;
  Parameter decay_bias;
  NormLayer norm;
};

// From the filter to the norm everything is fp32, and so are its gradients: the norm and the scaling of queries and
// keys divide by lengths that may be tiny, and fp16 has no room for the results.
class DeltaNetPass final : public SublayerPass {
 public:
  DeltaNetPass(const Pass& pass, const DeltaNetLayer& layer, const LayerInputs& inputs)
      : pass_(pass),
        layer_(layer),
        spec_(layer.spec),
        inputs_(inputs),
        tokens_(inputs.rows),
        segments_(ceil_div(tokens_, kSegmentTokens)),
        projected_(pass, layer.filter, inputs, layer.input.outputs),
        states_(pass.floats(std::max<int64_t>(segments_ - 1, 0) * layer.state_rows(), spec_.value_size)),
        recalled_(pass.floats(tokens_, spec_.value_cols())),
        statistics_(pass.floats(tokens_ * spec_.heads, 2)) {}

  Tensor projected() override { return projected_.own(); }

  void forward() override {
    projected_.exchange_history(spec_.convolved_cols());
    const Arena::Scope scope(pass_.arena);
    const Tensor qkv = convolve();
    for (int64_t segment = 0; segment < segments_; ++segment) {
      const Arena::Scope segment_scope(pass_.arena);
      const DeltaRule rule = rule_of(segment, qkv);
      pass_.device.delta_rule(part_of(recalled_, segment), state_before(segment + 1),
                              DeltaRuleScratch::for_forward(rule, Taker{pass_}), rule);
    }
  }

  Tensor hidden() override {
    const Tensor normed = normalise();
    const Tensor gated = pass_.operands(tokens_, spec_.value_cols());
    pass_.device.glu(gated, gate(projected()), normed, {Activation::silu});
    return gated;
  }

  Backward backward(Tensor gated_gradient, bool wants_hidden) override {
    const Tensor gradient = pass_.operands(tokens_, projected().cols);
    const Tensor gated = wants_hidden ? gated_gradient : Tensor{};
    const Arena::Scope scope(pass_.arena);
    const Tensor recalled_gradient = pass_.floats(tokens_, spec_.value_cols());
    {
      const Arena::Scope norm_scope(pass_.arena);
      const Tensor normed = normalise();
      pass_.device.copy(gate(gradient), gate(projected()), Write::replace);
      pass_.device.glu_backward(gate(gradient), normed, gated_gradient, gated, {Activation::silu});
      pass_.device.zero(recalled_gradient);
      layer_.norm.backward(pass_, by_heads(recalled_gradient), by_heads(normed), statistics_, by_heads(recalled_));
    }
    const Tensor qkv = convolve();
    go_back_through_rule(gradient, qkv, recalled_gradient);
    pass_.device.convolve_backward(projected_.gradients(convolved(gradient)), qkv, filter_operands());
    return {gradient, gated};
  }

 private:
  struct Taker {
    const Pass& pass;
    Tensor operator()(int64_t rows, int64_t cols) const { return pass.floats(rows, cols); }
  };

  // The columns of the projection.
  Tensor convolved(Tensor x) const { return x.slice_cols(0, spec_.convolved_cols()); }
  Tensor gate(Tensor x) const { return x.slice_cols(spec_.convolved_cols(), spec_.value_cols()); }
  Tensor step(Tensor x) const { return x.slice_cols(x.cols - 2 * spec_.heads, spec_.heads); }
  Tensor decay(Tensor x) const { return x.slice_cols(x.cols - spec_.heads, spec_.heads); }

  Tensor by_heads(Tensor x) const { return x.reshape(tokens_ * spec_.heads, spec_.value_size); }
  Tensor part_of(Tensor x, int64_t segment) const {
    return x.slice_rows(segment * kSegmentTokens, std::min(kSegmentTokens, tokens_ - segment * kSegmentTokens));
  }

  // Unless generating, there is none before the first segment or after the last.
  Tensor state_before(int64_t segment) const {
    const int64_t rows = layer_.state_rows();
    if (segment > 0 && segment < segments_) return states_.slice_rows((segment - 1) * rows, rows);
    return inputs_.state.slice_cols(layer_.history_elements(), rows * spec_.value_size).reshape(rows, spec_.value_size);
  }

  ShortConvolution filter_operands() const { return projected_.operands(convolved(projected_.all())); }

  // Neither of these two results is saved, because both are cheap.
  Tensor convolve() const {
    const Tensor qkv = pass_.floats(tokens_, spec_.convolved_cols());
    pass_.device.convolve(qkv, filter_operands());
    return qkv;
  }
  Tensor normalise() const {
    return layer_.norm.forward(pass_, statistics_, by_heads(recalled_)).reshape(tokens_, spec_.value_cols());
  }

  DeltaRule rule_of(int64_t segment, Tensor all_qkv) const {
    const Tensor qkv = part_of(all_qkv, segment);
    const Tensor projected = part_of(projected_.own(), segment);
    return {.q = qkv.slice_cols(0, spec_.key_cols()),
            .k = qkv.slice_cols(spec_.key_cols(), spec_.key_cols()),
            .v = qkv.slice_cols(2 * spec_.key_cols(), spec_.value_cols()),
            .step = step(projected),
            .decay = decay(projected),
            .log_rate = pass_.weights(layer_.log_rate),
            .decay_bias = pass_.weights(layer_.decay_bias),
            .positions = inputs_.positions().slice_cols(segment * kSegmentTokens, qkv.rows),
            .key_size = spec_.key_size,
            .state = state_before(segment)};
  }

  // Replaces `qkv` by its gradient, and fills in the rates' columns of the projection's.
  void go_back_through_rule(Tensor projected_gradient, Tensor qkv, Tensor out_gradient) const {
    const Tensor state_gradient = pass_.floats(layer_.state_rows(), spec_.value_size);
    pass_.device.zero(state_gradient);
    for (int64_t segment = segments_ - 1; segment >= 0; --segment) {
      const Arena::Scope scope(pass_.arena);
      const DeltaRule rule = rule_of(segment, qkv);
      const Tensor gradient = part_of(projected_gradient, segment);
      pass_.device.delta_rule_backward({step(gradient), decay(gradient), pass_.gradient(layer_.log_rate),
                                        pass_.gradient(layer_.decay_bias), state_gradient},
                                       DeltaRuleScratch::for_backward(rule, Taker{pass_}),
                                       part_of(out_gradient, segment), rule);
    }
  }

  const Pass& pass_;
  const DeltaNetLayer& layer_;
  const DeltaNetSpec& spec_;
  const LayerInputs& inputs_;
  int64_t tokens_;
  int64_t segments_;
  FilterInputs projected_;
  Tensor states_;    // between the segments
  Tensor recalled_;  // the delta rule's output
  Tensor statistics_;
};

std::unique_ptr<SublayerPass> DeltaNetLayer::start(const Pass& pass, const LayerInputs& inputs) const {
  return std::make_unique<DeltaNetPass>(pass, *this, inputs);
}

}  // namespace

std::shared_ptr<const Sublayer> declare_delta_net(LayerBuilder& builder, const BlockScope& block,
                                                  const DeltaNetSpec& spec) {
  const RecurrentNames& names = builder.spec().names.recurrent;
  auto layer = std::make_shared<DeltaNetLayer>();
  layer->spec = spec;
  layer->input = builder.input_projection(
      block, names.inputs, {spec.convolved_cols(), spec.value_cols(), spec.heads, spec.heads}, /*bias=*/false);
  layer->filter = FilterLayer::declare(builder, block, spec.convolved_cols(), spec.taps, /*bias=*/false);
  layer->log_rate = builder.vector(block.prefix + names.log_rate.hf, spec.heads, Fill::zeros);
  layer->decay_bias = builder.vector(block.prefix + names.decay_bias.hf, spec.heads, Fill::ones);
  layer->norm = builder.norm(block.prefix + names.output_norm.hf, spec.value_size, {NormKind::rms, spec.epsilon});
  layer->output = builder.output_projection(block, names.output, spec.value_cols(), /*bias=*/false);
  return layer;
}

}  // namespace finetune
