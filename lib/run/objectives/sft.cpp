#include "run/objectives/sft.hpp"

#include "core/log.hpp"

namespace finetune {

std::optional<StepWork> SftObjective::begin_step(std::span<const Sequence> batch, StepMetrics& metrics) {
  count_tokens(rows_of(batch), metrics);
  return StepWork{split_batch(batch, context_.split()), static_cast<double>(metrics.tokens)};
}

void SftObjective::end_step(StepMetrics& metrics, double cross_entropy_sum) {
  metrics.loss = cross_entropy_sum / static_cast<double>(metrics.tokens);
}

Evaluation SftObjective::evaluate() {
  const Sequences& held_out = context_.corpus.held_out();
  const BatchSplit split = context_.split();
  const int64_t at_once = split.ranks * split.micro_batch_size;
  double sum = 0;
  for (int64_t first = 0; first < held_out.size(); first += at_once) {
    if (first > 0 && context_.stopping.confer()) return {};
    if (first > 0) log::progress(fmt::format("evaluating {}/{}", first, held_out.size()));
    sum += context_.trainer.evaluate(split_batch(held_out.slice(first, at_once), split).front().tokens);
    context_.team.heartbeat();
  }
  return {sum / static_cast<double>(held_out.targets())};
}

}  // namespace finetune
