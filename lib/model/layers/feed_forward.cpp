#include "model/layers/feed_forward.hpp"

namespace finetune {
namespace {

struct FeedForwardLayer final : Sublayer {
  std::unique_ptr<SublayerPass> start(const Pass& pass, const LayerInputs& inputs) const override;

  FeedForwardSpec spec;
};

// It saves only the projection's outputs. The activation is cheap, so the backward pass computes it again.
class FeedForwardPass final : public SublayerPass {
 public:
  FeedForwardPass(const Pass& pass, const FeedForwardLayer& layer, int64_t tokens)
      : pass_(pass), layer_(layer), projected_(layer.input.take_outputs(pass, tokens)) {}

  void forward(Tensor normed) override {
    if (layer_.spec.gated) return layer_.input.forward(pass_, projected_.by_part, normed);
    layer_.input.forward_without_bias(pass_, up(), normed);
  }

  Tensor hidden() override {
    const Tensor activated = pass_.operands(up().rows, up().cols);
    if (layer_.spec.gated) {
      pass_.device.swiglu(activated, gate(), up());
    } else {
      pass_.device.activate(activated, layer_.input.biased(pass_, up()), layer_.spec.activation);
    }
    return activated;
  }

  Tensor take_hidden_gradient(Tensor hidden) override { return hidden; }

  std::vector<Tensor> backward(Tensor gradient) override {
    if (layer_.spec.gated) {
      pass_.device.swiglu_backward(gate(), up(), gradient);
      return projected_.by_part;
    }
    pass_.device.activate_backward(gradient, layer_.input.biased(pass_, up()), layer_.spec.activation);
    return {gradient};
  }

 private:
  Tensor gate() const { return projected_.by_width.front(); }
  Tensor up() const { return projected_.by_width.back(); }

  const Pass& pass_;
  const FeedForwardLayer& layer_;
  LinearOutputs projected_;
};

std::unique_ptr<SublayerPass> FeedForwardLayer::start(const Pass& pass, const LayerInputs& inputs) const {
  return std::make_unique<FeedForwardPass>(pass, *this, inputs.tokens.count());
}

}  // namespace

std::shared_ptr<const Sublayer> declare_feed_forward(LayerBuilder& builder, const BlockScope& block,
                                                     const FeedForwardSpec& spec) {
  const SublayerNames& names = builder.spec().names.feed_forward;
  const std::vector<int64_t> widths(spec.gated ? 2 : 1, spec.intermediate_size);
  auto layer = std::make_shared<FeedForwardLayer>();
  layer->spec = spec;
  layer->input = builder.input_projection(block, names.inputs, widths, spec.bias);
  layer->output = builder.output_projection(block, names.output, spec.intermediate_size, spec.bias);
  return layer;
}

}  // namespace finetune
