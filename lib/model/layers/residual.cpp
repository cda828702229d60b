#include "model/layers/residual.hpp"

#include "model/mixers/text_by_text.hpp"

namespace finetune {
namespace {

// Tokens' keys count up from 0, so these count down.
Dropout for_adapter(const Dropout& of_branch, uint64_t index) {
  return {0, derive_key(of_branch.key, ~index), of_branch.slots};
}

}  // namespace

ResidualPass::ResidualPass(const Pass& pass, const Residual& layer, const LayerInputs& inputs)
    : pass_(pass),
      layer_(layer),
      dropout_(inputs.dropout_at(layer.dropout_site)),
      statistics_(pass.floats(inputs.rows, 2)),
      input_(pass, layer.sublayer->input, inputs.rows, for_adapter(dropout_, 0)),
      sublayer_(inputs.state && layer.sublayer->state_size() > 0 ? start_text_by_text(pass, *layer.sublayer, inputs)
                                                                 : layer.sublayer->start(pass, inputs)),
      output_(pass, layer.sublayer->output, inputs.rows, for_adapter(dropout_, 1)) {
  if (!layer.output_norm.weight) return;
  branch_ = pass.floats(inputs.rows, layer.sublayer->output.outputs);
  branch_statistics_ = pass.floats(inputs.rows, 2);
}

Tensor ResidualPass::as_operand(Tensor x) const {
  const Tensor operand = pass_.operands(x.rows, x.cols);
  pass_.device.copy(operand, x, Write::replace);
  return operand;
}

void ResidualPass::add_normed_output(Tensor out, Tensor x) {
  {
    const Arena::Scope scope(pass_.arena);
    output_.forward(branch_, sublayer_->hidden(), {output_.bias()});
  }
  Norm norm = layer_.output_norm.weights(pass_);
  norm.row_scales = sublayer_->hidden_scales();
  if (!out) return pass_.device.norm(pass_.operands(x.rows, x.cols), branch_statistics_, branch_, norm);
  if (adds_plainly()) norm.residual = x;
  pass_.device.norm(out, branch_statistics_, branch_, norm);
  if (!adds_plainly()) pass_.device.dropout(out, {out}, x, dropout_, layer_.scale);
}

void ResidualPass::output_norm_backward(const StreamGradient& gradient) {
  const Arena::Scope scope(pass_.arena);
  // It is taken even with no dropout, because the plan is made with none.
  const Tensor dropped = pass_.floats(branch_.rows, branch_.cols);
  if (!adds_plainly()) pass_.device.dropout(dropped, {gradient.stream}, {}, dropout_, layer_.scale);
  layer_.output_norm.backward(pass_, {}, adds_plainly() ? gradient.stream : dropped, branch_statistics_, branch_,
                              {.branch = {gradient.branch}});
}

void ResidualPass::forward(Tensor out, Tensor x) {
  {
    const Arena::Scope scope(pass_.arena);
    input_.forward(sublayer_->projected(),
                   layer_.norm.weight ? layer_.norm.forward(pass_, statistics_, x) : as_operand(x),
                   {layer_.sublayer->adds_input_bias ? Tensor{} : input_.bias()});
  }
  const Arena::Scope scope(pass_.arena);
  sublayer_->forward();
  if (branch_) return add_normed_output(out, x);
  if (!out) return;
  const Tensor bias = output_.bias();
  // A GEMM can add the residual unless something stands between it and the sum.
  if (dropout_.probability == 0 && (layer_.scale == 1 || !bias)) {
    return output_.forward(out, sublayer_->hidden(), {bias, x, layer_.scale});
  }
  output_.forward(out, sublayer_->hidden(), {});
  pass_.device.dropout(out, {out, bias}, x, dropout_, layer_.scale);
}

void ResidualPass::backward(const StreamGradient& gradient, Tensor x, const BranchGradient& earlier) {
  if (branch_) output_norm_backward(gradient);
  const Arena::Scope scope(pass_.arena);
  const Tensor hidden_gradient = pass_.operands(x.rows, layer_.sublayer->output.inputs);
  output_.backward_input(hidden_gradient, Write::replace, gradient.branch);
  const auto [projected_gradient, hidden] = sublayer_->backward(hidden_gradient, output_.needs_input());
  output_.backward_parameters(gradient.branch, hidden);

  if (!layer_.norm.weight) {
    input_.backward_input(gradient.stream, Write::add, projected_gradient);
    return input_.backward_parameters(projected_gradient, input_.needs_input() ? as_operand(x) : Tensor{});
  }
  const Tensor normed_gradient = gradient.branch;
  input_.backward_input(normed_gradient, Write::replace, projected_gradient);
  // The norm's output was not saved, because its backward pass has all that it takes.
  const Tensor normed = input_.needs_input() ? pass_.operands(x.rows, x.cols) : Tensor{};
  layer_.norm.backward(pass_, gradient.stream, normed_gradient, statistics_, x, {normed, earlier});
  input_.backward_parameters(projected_gradient, normed);
}

}  // namespace finetune
