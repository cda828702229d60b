#include "model/mixers/convolution.hpp"

#include "model/mixers/filter.hpp"

namespace finetune {
namespace {

struct ConvolutionLayer final : Sublayer {
  std::unique_ptr<SublayerPass> start(const Pass& pass, const LayerInputs& inputs) const override;
  int64_t state_size() const override { return filter.history() * input.outputs; }

  FilterLayer filter;
};

// It saves only the projection's outputs, because the convolution is cheap to repeat.
class ConvolutionPass final : public SublayerPass {
 public:
  ConvolutionPass(const Pass& pass, const ConvolutionLayer& layer, const LayerInputs& inputs)
      : pass_(pass), width_(layer.output.inputs), projected_(pass, layer.filter, inputs, layer.input.outputs) {}

  Tensor projected() override { return projected_.own(); }
  void forward() override { projected_.exchange_history(projected().cols); }

  Tensor hidden() override {
    const Tensor out = pass_.operands(projected().rows, width_);
    pass_.device.convolve(out, operands());
    return out;
  }

  Backward backward(Tensor out_gradient, bool wants_hidden) override {
    const Tensor gradient = pass_.operands(projected().rows, projected().cols);
    pass_.device.convolve_backward(projected_.gradients(values(gradient), in_gate(gradient), out_gate(gradient)),
                                   out_gradient, operands());
    if (!wants_hidden) return {gradient, {}};
    pass_.device.convolve(out_gradient, operands());
    return {gradient, out_gradient};
  }

 private:
  Tensor in_gate(Tensor x) const { return x.slice_cols(0, width_); }
  Tensor out_gate(Tensor x) const { return x.slice_cols(width_, width_); }
  Tensor values(Tensor x) const { return x.slice_cols(2 * width_, width_); }

  ShortConvolution operands() const {
    return projected_.operands(values(projected_.all()), in_gate(projected_.all()), out_gate(projected_.own()));
  }

  const Pass& pass_;
  int64_t width_;
  FilterInputs projected_;
};

std::unique_ptr<SublayerPass> ConvolutionLayer::start(const Pass& pass, const LayerInputs& inputs) const {
  return std::make_unique<ConvolutionPass>(pass, *this, inputs);
}

}  // namespace

std::shared_ptr<const Sublayer> declare_convolution(LayerBuilder& builder, const BlockScope& block,
                                                    const ConvolutionSpec& spec) {
  const RecurrentNames& names = builder.spec().names.recurrent;
  const int64_t width = builder.spec().hidden_size;
  auto layer = std::make_shared<ConvolutionLayer>();
  layer->input = builder.input_projection(block, names.inputs, {width, width, width}, spec.bias);
  layer->filter = FilterLayer::declare(builder, block, width, spec.taps, spec.bias);
  layer->output = builder.output_projection(block, names.output, width, spec.bias);
  return layer;
}

}  // namespace finetune
