#include "model/layers/feed_forward.hpp"

#include <numbers>

namespace finetune {
namespace {

struct FeedForwardLayer final : Sublayer {
  std::unique_ptr<SublayerPass> start(const Pass& pass, const LayerInputs& inputs) const override;

  FeedForwardSpec spec;
  bool may_scale_rows = false;
};

// It saves only the projection's outputs. The activation is cheap, so its backward pass gives it back.
class FeedForwardPass final : public SublayerPass {
 public:
  FeedForwardPass(const Pass& pass, const FeedForwardLayer& layer, const LayerInputs& inputs)
      : pass_(pass),
        layer_(layer),
        projected_(pass.operands(inputs.rows, layer.input.outputs)),
        per_layer_(inputs.per_layer),
        gating_{layer.spec.activation,
                layer.may_scale_rows && pass.operand_dtype == DType::f16 ? pass.floats(1, inputs.rows) : Tensor{}} {}

  Tensor projected() override { return projected_; }
  void forward() override {}

  Tensor hidden() override {
    const Tensor activated = pass_.operands(projected_.rows, layer_.spec.intermediate_size);
    if (layer_.spec.gated) {
      pass_.device.glu(activated, gate(), up(), gating_);
    } else {
      pass_.device.activate(activated, biased(), layer_.spec.activation);
    }
    return activated;
  }

  Tensor hidden_scales() const override { return gating_.row_scales; }

  Backward backward(Tensor gradient, bool wants_hidden) override {
    if (layer_.spec.gated) {
      const Tensor activated = wants_hidden ? gradient : Tensor{};
      pass_.device.glu_backward(gate(), up(), gradient, activated, gating_);
      return {projected_, activated};
    }
    const Tensor activated = wants_hidden ? projected_ : Tensor{};
    pass_.device.activate_backward(gradient, biased(), layer_.spec.activation, activated);
    return {gradient, activated};
  }

 private:
  Tensor gate() const { return projected_.slice_cols(0, layer_.spec.intermediate_size); }
  Tensor up() const {
    const int64_t width = layer_.spec.intermediate_size;
    return projected_.cols > width ? projected_.slice_cols(width, width) : per_layer_;
  }
  Biased biased() const { return {projected_, pass_.weights(layer_.input.bias)}; }

  const Pass& pass_;
  const FeedForwardLayer& layer_;
  Tensor projected_;
  Tensor per_layer_;
  Gating gating_;
};

std::unique_ptr<SublayerPass> FeedForwardLayer::start(const Pass& pass, const LayerInputs& inputs) const {
  return std::make_unique<FeedForwardPass>(pass, *this, inputs);
}

std::shared_ptr<FeedForwardLayer> declare_mlp(LayerBuilder& builder, const BlockScope& block,
                                              const SublayerNames& names, const FeedForwardSpec& spec,
                                              size_t projections, bool has_output_norm) {
  auto layer = std::make_shared<FeedForwardLayer>();
  layer->spec = spec;
  layer->may_scale_rows = has_output_norm && spec.gated && !spec.bias;
  layer->input =
      builder.input_projection(block, names.inputs, std::vector(projections, spec.intermediate_size), spec.bias);
  layer->adds_input_bias = !spec.gated;
  layer->output = builder.output_projection(block, names.output, spec.intermediate_size, spec.bias);
  return layer;
}

}  // namespace

std::shared_ptr<const Sublayer> declare_feed_forward(LayerBuilder& builder, const BlockScope& block,
                                                     const LayerSpec& layer) {
  const FeedForwardSpec& spec = layer.feed_forward;
  return declare_mlp(builder, block, builder.spec().names.feed_forward, spec, spec.gated ? 2 : 1, layer.output_norms);
}

std::shared_ptr<const Sublayer> declare_per_layer_gate(LayerBuilder& builder, const BlockScope& block,
                                                       const LayerSpec& layer) {
  const ModelSpec& model = builder.spec();
  const FeedForwardSpec spec{model.per_layer_size, /*gated=*/true, layer.feed_forward.activation};
  const auto gate = declare_mlp(builder, block, model.names.per_layer.branch, spec, 1, layer.output_norms);
  // The embedding is a sum of two, divided by root two. That costs nothing here.
  gate->output.scale = 1 / std::numbers::sqrt2_v<float>;
  return gate;
}

}  // namespace finetune
