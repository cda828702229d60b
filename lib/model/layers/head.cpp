#include "model/layers/head.hpp"

#include <algorithm>
#include <utility>

namespace finetune {
namespace {

// One batch's way through the head, a slice of the vocabulary at a time.
class HeadPass {
 public:
  HeadPass(const Pass& pass, const Architecture& model, Tensor normed) : pass_(pass), model_(model), normed_(normed) {
    for (const VocabularySlice& slice : model.head) tables_.emplace_back(pass, slice.table, normed.rows);
    for (const VocabularySlice& run : model.trained_head) trained_.emplace_back(pass, run.table, normed.rows);
  }

  Tensor forward(DType dtype) {
    const Tensor logits = pass_.arena.take(Use::activations, dtype, normed_.rows, model_.padded_vocab_size);
    for (size_t i = 0; i < tables_.size(); ++i) {
      pass_.holding(model_.head[i].group(),
                    [&] { tables_[i].forward(columns(model_.head[i], logits), normed_, {tables_[i].bias()}); });
    }
    for (size_t i = 0; i < trained_.size(); ++i)
      trained_[i].forward(columns(model_.trained_head[i], logits), normed_, {});
    return logits;
  }

  // The result is fp32, because it is a sum over the slices.
  Tensor backward(Tensor logit_gradient) {
    const Tensor normed_gradient = pass_.floats(normed_.rows, normed_.cols);
    Write write = Write::replace;
    for (size_t i = 0; i < trained_.size(); ++i) {
      const Tensor incoming = columns(model_.trained_head[i], logit_gradient);
      trained_[i].backward_input(normed_gradient, std::exchange(write, Write::add), incoming);
      trained_[i].backward_parameters(incoming, normed_);
      // The frozen rows that these replace had no part in the logits.
      pass_.device.zero(incoming);
    }
    for (size_t i = tables_.size(); i-- > 0;) {
      const Arena::Scope scope(pass_.arena);
      const Tensor incoming = columns(model_.head[i], logit_gradient);
      pass_.holding(model_.head[i].group(), [&] {
        tables_[i].backward_input(normed_gradient, std::exchange(write, Write::add), incoming);
        tables_[i].backward_parameters(incoming, normed_);
      });
      pass_.parameters.gradient_ready(model_.head[i].group());
    }
    return normed_gradient;
  }

 private:
  static Tensor columns(const VocabularySlice& slice, Tensor logits) {
    return logits.slice_cols(slice.first_token, slice.table.outputs);
  }

  const Pass& pass_;
  const Architecture& model_;
  Tensor normed_;
  std::vector<LinearPass> tables_;
  std::vector<LinearPass> trained_;
};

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
  HeadPass head(pass, model, model.final_norm.forward(pass, statistics, chosen));
  const Tensor logits = head.forward(loss.logit_dtype);

  const RowWeights weights{loss.weights.scale, loss.weights.each.slice_cols(first, count)};
  device.cross_entropy(losses, logits, tokens.targets.slice_cols(first, count),
                       {model.spec.vocab_size, model.spec.logit_softcap},
                       loss.x_gradient ? std::optional(weights) : std::nullopt);
  if (loss.sum) device.add_sum(loss.sum, losses, Summand::values);
  if (!loss.x_gradient) return;

  const Tensor normed_gradient = head.backward(logits);
  const Tensor chosen_gradient = pass.floats(count, x.cols);
  device.zero(chosen_gradient);
  model.final_norm.backward(pass, chosen_gradient, normed_gradient, statistics, chosen);
  device.scatter_add_rows(loss.x_gradient, chosen_gradient, predictors);
}

}  // namespace

Tensor head_logits(const Pass& pass, const Architecture& model, Tensor x) {
  const Tensor logits =
      HeadPass(pass, model, model.final_norm.forward(pass, pass.floats(x.rows, 2), x)).forward(DType::f32);
  if (model.spec.logit_softcap > 0) pass.device.soft_cap(logits, model.spec.logit_softcap);
  return logits;
}

void head_loss(const Pass& pass, const Architecture& model, const DeviceTokens& tokens, Tensor x,
               const HeadLoss& loss) {
  for (int64_t slice = 0; slice < count_head_slices(tokens, loss.slice_tokens); ++slice) {
    const int64_t first = std::min(slice * loss.slice_tokens, tokens.targets.cols);
    slice_loss(pass, model, tokens, x, loss, first, std::min(loss.slice_tokens, tokens.targets.cols - first));
  }
}

}  // namespace finetune
