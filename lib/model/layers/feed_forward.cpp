#include "model/layers/feed_forward.hpp"

namespace finetune {
namespace {

struct FeedForwardLayer final : Sublayer {
  std::unique_ptr<SublayerPass> start(const Pass& pass, const LayerInputs& inputs) const override;

  FeedForwardSpec spec;
};

// It saves only the projection's outputs. The activation is cheap, so its backward pass gives it back.
class FeedForwardPass final : public SublayerPass {
 public:
  FeedForwardPass(const Pass& pass, const FeedForwardLayer& layer, int64_t tokens)
      : pass_(pass), layer_(layer), projected_(pass.operands(tokens, layer.input.outputs)) {}

  Tensor projected() override { return projected_; }
  void forward() override {}

  Tensor hidden() override {
    const Tensor activated = pass_.operands(projected_.rows, layer_.spec.intermediate_size);
    if (layer_.spec.gated) {
      pass_.device.swiglu(activated, gate(), up());
    } else {
      pass_.device.activate(activated, biased(), layer_.spec.activation);
    }
    return activated;
  }

  Backward backward(Tensor gradient, bool wants_hidden) override {
    if (layer_.spec.gated) {
      const Tensor activated = wants_hidden ? gradient : Tensor{};
      pass_.device.swiglu_backward(gate(), up(), gradient, activated);
      return {projected_, activated};
    }
    const Tensor activated = wants_hidden ? projected_ : Tensor{};
    pass_.device.activate_backward(gradient, biased(), layer_.spec.activation, activated);
    return {gradient, activated};
  }

 private:
  Tensor gate() const { return projected_.slice_cols(0, layer_.spec.intermediate_size); }
  Tensor up() const { return projected_.slice_cols(layer_.spec.intermediate_size, layer_.spec.intermediate_size); }
  Biased biased() const { return {projected_, pass_.weights(layer_.input.bias)}; }

  const Pass& pass_;
  const FeedForwardLayer& layer_;
  Tensor projected_;
};

std::unique_ptr<SublayerPass> FeedForwardLayer::start(const Pass& pass, const LayerInputs& inputs) const {
  return std::make_unique<FeedForwardPass>(pass, *this, inputs.rows);
}

}  // namespace

std::shared_ptr<const Sublayer> declare_feed_forward(LayerBuilder& builder, const BlockScope& block,
                                                     const FeedForwardSpec& spec) {
  const SublayerNames& names = builder.spec().names.feed_forward;
  const std::vector<int64_t> widths(spec.gated ? 2 : 1, spec.intermediate_size);
  auto layer = std::make_shared<FeedForwardLayer>();
  layer->spec = spec;
  layer->input = builder.input_projection(block, names.inputs, widths, spec.bias);
  layer->adds_input_bias = !spec.gated;
  layer->output = builder.output_projection(block, names.output, spec.intermediate_size, spec.bias);
  return layer;
}

}  // namespace finetune
