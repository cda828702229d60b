#include "model/layers/residual.hpp"

namespace finetune {

ResidualPass::ResidualPass(const Pass& pass, const Residual& layer, const LayerInputs& inputs)
    : pass_(pass),
      layer_(layer),
      dropout_(inputs.dropout_at(layer.dropout_site)),
      statistics_(pass.floats(inputs.tokens.count(), 2)),
      sublayer_(layer.sublayer->start(pass, inputs)) {}

void ResidualPass::forward(Tensor out, Tensor x) const {
  const Arena::Scope scope(pass_.arena);
  sublayer_->forward(layer_.norm.forward(pass_, statistics_, x));
  if (!out) return;
  const Linear& projection = layer_.sublayer->output;
  const Tensor hidden = sublayer_->hidden();
  const Tensor branch = pass_.floats(x.rows, x.cols);
  projection.forward_without_bias(pass_, branch, hidden);
  pass_.device.dropout(out, projection.biased(pass_, branch), x, dropout_, layer_.scale);
}

void ResidualPass::backward(Tensor gradient, Tensor x) const {
  const Arena::Scope scope(pass_.arena);
  const Tensor hidden = sublayer_->hidden();
  const Tensor hidden_gradient = sublayer_->take_hidden_gradient(hidden);
  {
    const Arena::Scope branch_scope(pass_.arena);
    const Tensor branch_gradient = pass_.operands(x.rows, x.cols);
    pass_.device.dropout(branch_gradient, {gradient}, {}, dropout_, layer_.scale);
    layer_.sublayer->output.backward(pass_, hidden_gradient, Write::replace, {&branch_gradient, 1}, hidden);
  }
  const std::vector<Tensor> projected_gradients = sublayer_->backward(hidden_gradient);
  // The norm is cheap, so it is computed again rather than saved.
  const Tensor normed = layer_.norm.forward(pass_, statistics_, x);
  const Tensor normed_gradient = pass_.floats(x.rows, x.cols);
  layer_.sublayer->input.backward(pass_, normed_gradient, Write::replace, projected_gradients, normed);
  layer_.norm.backward(pass_, gradient, normed_gradient, statistics_, x);
}

}  // namespace finetune
