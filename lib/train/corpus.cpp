#include "train/corpus.hpp"

#include <cmath>

#include "core/wording.hpp"

namespace finetune {

Corpus::Corpus(Job& job) {
  const DataConfig& data = job.config.data;
  ModelTokens tokens(job.tokenizer_source(), job.spec.vocabulary, job.spec.end_tokens);
  ReadOptions options = job.read_options;
  options.threads = job.config.devices.threads;
  rows_ = read_rows(data.train, options, tokens);

  const auto key = [&](RandomUse use) {
    return data.shuffle ? std::optional(key_for(job.config.seed, use)) : std::nullopt;
  };
  const Order order = order_of(rows_.size(), key(RandomUse::row_order));
  const int64_t held = data.eval.empty() ? held_out_count(rows_.size(), data.eval_fraction) : 0;
  const int64_t length = options.sequence_length;
  Sequences trained(rows_, order.part(0, order.size() - held), data.packing ? length : 0);
  if (trained.targets() == 0) {
    throw InputError("every row with a target was held out; lower data.eval_fraction or add rows");
  }
  batches_.emplace(std::move(trained), job.config.training.batch_size, key(RandomUse::epoch_order));

  // Packing does not change a row's loss, so held-out rows are always packed.
  const Rows eval_rows = data.eval.empty() ? rows_ : read_rows(data.eval, options, tokens);
  const Order eval_order =
      data.eval.empty() ? order.part(order.size() - held, held) : order_of(eval_rows.size(), std::nullopt);
  held_out_.emplace(eval_rows, eval_order, length);
  if (const std::string& text = rows_.notes().new_chat_template; !text.empty()) new_chat_template_ = text;

  const double epoch_steps = job.config.training.epochs * static_cast<double>(batches_->steps_per_epoch());
  total_steps_ =
      job.config.training.steps.value_or(std::max<int64_t>(1, static_cast<int64_t>(std::ceil(epoch_steps - 1e-9))));
  summary_ =
      fmt::format("Data: {} with {} ({}); {} held out; {} to train on, in {} an epoch",
                  format_count(rows_.size(), "row"), format_count(rows_.tokens(), "token"),
                  format_count(rows_.targets(), "target"), format_count(eval_order.size(), "row"),
                  format_count(batches_->sequences(), "sequence"), format_count(batches_->steps_per_epoch(), "step"));
}

}  // namespace finetune
