#include "model/layers/head.hpp"

#include <algorithm>

namespace finetune {
namespace {

std::array<Tensor, 1> columns_of(const VocabularySlice& slice, Tensor logits) {
  return {logits.slice_cols(slice.first_token, slice.weight().rows)};
}

Tensor project(const Pass& pass, const Architecture& model, Tensor normed) {
  const Tensor logits = pass.floats(normed.rows, model.padded_vocab_size);
  for (const VocabularySlice& slice : model.head) {
    pass.holding(slice.group(), [&] { slice.table.forward(pass, columns_of(slice, logits), normed); });
  }
  return logits;
}

Tensor project_backward(const Pass& pass, const Architecture& model, Tensor logit_gradient, Tensor normed) {
  const Tensor normed_gradient = pass.floats(normed.rows, normed.cols);
  for (auto slice = model.head.rbegin(); slice != model.head.rend(); ++slice) {
    const Write write = slice == model.head.rbegin() ? Write::replace : Write::add;
    pass.holding(slice->group(), [&] {
      slice->table.backward(pass, normed_gradient, write, columns_of(*slice, logit_gradient), normed);
    });
    pass.parameters.gradient_ready(slice->group());
  }
  return normed_gradient;
}

// For the `count` targets from the `first`.
void slice_loss(const Pass& pass, const Architecture& model, const DeviceTokens& tokens, Tensor x, const HeadLoss& loss,
                int64_t first, int64_t count) {
  Backend& device = pass.device;
  const Arena::Scope scope(pass.arena);
  // Predictors ascend, so any slice's sorted order is 0, 1, 2 and so on: the start of the whole order.
  const RowIndex predictors{tokens.predictors.indices.slice_cols(first, count),
                            tokens.predictors.order.slice_cols(0, count)};
  const Tensor chosen = pass.floats(count, x.cols);
  const Tensor statistics = pass.floats(count, 2);
  const Tensor losses = loss.each ? loss.each.slice_cols(first, count) : pass.floats(1, count);
  device.gather_rows(chosen, x, predictors, Write::replace);
  const Tensor normed = model.final_norm.forward(pass, statistics, chosen);
  const Tensor logits = project(pass, model, normed);

  Tensor logit_gradient;
  if (loss.x_gradient) logit_gradient = pass.operand_dtype == DType::f32 ? logits : pass.operands(count, logits.cols);
  device.cross_entropy(losses, logit_gradient, logits, tokens.targets.slice_cols(first, count), model.spec.vocab_size,
                       {loss.weights.scale, loss.weights.each.slice_cols(first, count)});
  if (loss.sum) device.add_sum(loss.sum, losses, Summand::values);
  if (!loss.x_gradient) return;

  const Tensor normed_gradient = project_backward(pass, model, logit_gradient, normed);
  const Tensor chosen_gradient = pass.floats(count, x.cols);
  device.zero(chosen_gradient);
  model.final_norm.backward(pass, chosen_gradient, normed_gradient, statistics, chosen);
  device.scatter_add_rows(loss.x_gradient, chosen_gradient, predictors);
}

}  // namespace

Tensor head_logits(const Pass& pass, const Architecture& model, Tensor x) {
  return project(pass, model, model.final_norm.forward(pass, pass.floats(x.rows, 2), x));
}

void head_loss(const Pass& pass, const Architecture& model, const DeviceTokens& tokens, Tensor x,
               const HeadLoss& loss) {
  for (int64_t slice = 0; slice < count_head_slices(tokens, loss.slice_tokens); ++slice) {
    const int64_t first = std::min(slice * loss.slice_tokens, tokens.targets.cols);
    slice_loss(pass, model, tokens, x, loss, first, std::min(loss.slice_tokens, tokens.targets.cols - first));
  }
}

}  // namespace finetune
