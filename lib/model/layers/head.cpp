#include "model/layers/head.hpp"

#include <algorithm>

namespace finetune {
namespace {

Tensor columns_of(const VocabularySlice& slice, Tensor logits) {
  return logits.slice_cols(slice.first_token, slice.table.outputs());
}

Tensor project(const Pass& pass, const Architecture& model, Tensor normed) {
  const Tensor logits = pass.floats(normed.rows, model.padded_vocab_size);
  for (const VocabularySlice& slice : model.head) {
    const GroupId next = &slice == &model.head.back() ? kNoGroup : slice.group() + 1;
    pass.holding(slice.group(), next, [&] { pass.forward(slice.table, columns_of(slice, logits), normed); });
  }
  return logits;
}

// Goes from the last slice to the first, because the last is the one still gathered.
Tensor project_backward(const Pass& pass, const Architecture& model, Tensor logit_gradient, Tensor normed, bool more) {
  const Tensor normed_gradient = pass.floats(normed.rows, normed.cols);
  for (auto slice = model.head.rbegin(); slice != model.head.rend(); ++slice) {
    const GroupId after_all = more ? kNoGroup : model.blocks.back().group;
    const Write write = slice == model.head.rbegin() ? Write::replace : Write::add;
    pass.holding(slice->group(), slice->first_token == 0 ? after_all : slice->group() - 1, [&] {
      pass.backward(slice->table, normed_gradient, write, columns_of(*slice, logit_gradient), normed);
    });
    pass.parameters.gradient_ready(slice->group(), more || model.spec.tied_head);
  }
  return normed_gradient;
}

void slice_loss(const Pass& pass, const Architecture& model, const RowIndex& predictors, Tensor targets, Tensor x,
                const HeadLoss& loss, bool more) {
  Backend& device = pass.device;
  const Arena::Scope scope(pass.arena);
  const int64_t count = targets.cols;
  const Tensor chosen = pass.floats(count, x.cols);
  const Tensor statistics = pass.floats(count, 2);
  const Tensor losses = pass.floats(1, count);
  device.gather_rows(chosen, x, predictors, Write::replace);
  const Tensor normed = pass.forward(model.final_norm, statistics, chosen);
  const Tensor logits = project(pass, model, normed);

  Tensor logit_gradient;
  if (loss.x_gradient) logit_gradient = pass.operand_dtype == DType::f32 ? logits : pass.operands(count, logits.cols);
  device.cross_entropy(losses, logit_gradient, logits, targets, model.spec.vocab_size, loss.scale);
  device.add_sum(loss.sum, losses, Summand::values);
  if (!loss.x_gradient) return;

  const Tensor normed_gradient = project_backward(pass, model, logit_gradient, normed, more);
  const Tensor chosen_gradient = pass.floats(count, x.cols);
  device.zero(chosen_gradient);
  pass.backward(model.final_norm, chosen_gradient, normed_gradient, statistics, chosen);
  device.scatter_add_rows(loss.x_gradient, chosen_gradient, predictors);
}

}  // namespace

Tensor head_logits(const Pass& pass, const Architecture& model, Tensor x) {
  return project(pass, model, pass.forward(model.final_norm, pass.floats(x.rows, 2), x));
}

void head_loss(const Pass& pass, const Architecture& model, const DeviceTokens& tokens, Tensor x,
               const HeadLoss& loss) {
  const int64_t slices = std::max<int64_t>(1, ceil_div(tokens.max_targets, loss.slice_tokens));
  for (int64_t slice = 0; slice < slices; ++slice) {
    const int64_t first = std::min(slice * loss.slice_tokens, tokens.targets.cols);
    const int64_t count = std::min(loss.slice_tokens, tokens.targets.cols - first);
    // Predictors ascend, so any slice's sorted order is 0, 1, 2 and so on: the start of the whole order.
    const RowIndex predictors{tokens.predictors.indices.slice_cols(first, count),
                              tokens.predictors.order.slice_cols(0, count)};
    slice_loss(pass, model, predictors, tokens.targets.slice_cols(first, count), x, loss, slice + 1 < slices);
  }
}

}  // namespace finetune
