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

  // The logits come multiplied by `scale`, which `backward` leaves to its caller.
  Tensor forward(DType dtype, float scale = 1) {
    const Tensor logits = pass_.arena.take(Use::activations, dtype, normed_.rows, model_.padded_vocab_size);
    for (size_t i = 0; i < tables_.size(); ++i) {
      const Arena::Scope scope(pass_.arena);
      pass_.holding(model_.head[i].group(), [&] {
        tables_[i].forward(columns(model_.head[i], logits), normed_,
                           {.bias = scaled(tables_[i].bias(), scale), .scale = scale});
      });
    }
    for (size_t i = 0; i < trained_.size() && pass_.with_adapters; ++i)
      trained_[i].forward(columns(model_.trained_head[i], logits), normed_, {.scale = scale});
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

  Tensor scaled(Tensor bias, float scale) const {
    if (!bias || scale == 1) return bias;
    const Tensor result = pass_.floats(bias.rows, bias.cols);
    pass_.device.dropout(result, {bias}, {}, {}, scale);
    return result;
  }

  const Pass& pass_;
  const Architecture& model_;
  Tensor normed_;
  std::vector<LinearPass> tables_;
  std::vector<LinearPass> trained_;
};

// `before_gradient`, if present, comes once the slice's losses are known.
void slice_loss(const Pass& pass, const Architecture& model, const DeviceTokens& tokens, Tensor x, const HeadLoss& loss,
                int64_t slice, const std::function<void()>& before_gradient = {}) {
  const int64_t first = std::min(slice * loss.slice_tokens, tokens.targets.cols);
  const int64_t count = std::min(loss.slice_tokens, tokens.targets.cols - first);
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
  const Tensor logits = head.forward(loss.logit_dtype, 1 / loss.temperature);

  const Tensor targets = tokens.targets.slice_cols(first, count);
  const LogitColumns vocabulary{model.spec.vocab_size, model.spec.logit_softcap / loss.temperature};
  if (before_gradient) {
    device.cross_entropy(losses, logits, targets, vocabulary, std::nullopt);
    before_gradient();
  }
  const RowWeights weights{loss.weights.scale / loss.temperature, loss.weights.each.slice_cols(first, count)};
  device.cross_entropy(losses, logits, targets, vocabulary, loss.x_gradient ? std::optional(weights) : std::nullopt);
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
  const int64_t slices = count_head_slices(tokens, loss.slice_tokens);
  // The first slice is scored last, so that its logits serve for its gradient too.
  HeadLoss scoring = loss;
  scoring.sum = scoring.x_gradient = {};
  for (int64_t slice = 1; slice < slices && loss.set_weights; ++slice)
    slice_loss(pass, model, tokens, x, scoring, slice);
  slice_loss(pass, model, tokens, x, loss, 0, loss.set_weights);
  for (int64_t slice = 1; slice < slices; ++slice) slice_loss(pass, model, tokens, x, loss, slice);
}

}  // namespace finetune
