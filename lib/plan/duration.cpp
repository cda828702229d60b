#include "plan/duration.hpp"

#include <algorithm>

#include "plan/rehearsal.hpp"

namespace finetune {

Duration estimate_duration(const Workload& workload, const Layout& layout, const Hardware& hardware, const Rates& rates,
                           const Course& course) {
  DryRunBackend device(hardware.device, rates);
  DryRunCommunicator peers(device, hardware.ranks);
  Trainer trainer(device, peers, workload, layout, {DryRunBackend::kUnlimited, DryRunBackend::kUnlimited});
  const int64_t length = workload.sequence_length;
  const ObjectiveShape& objective = workload.objective;
  const TokenBatch largest = largest_micro_batch(workload, layout);

  double step_seconds = 0;
  double step_targets = 0;
  if (course.typical_batches.empty()) {
    step_seconds = time_full_step(trainer, device, workload, layout, hardware.ranks);
    const int64_t in_text =
        objective.method == Method::grpo ? std::min(objective.answer_tokens, length - 1) : length - 1;
    step_targets = static_cast<double>(workload.batch_size * objective.texts_in_sequence() * in_text);
  }
  for (const std::vector<Sequence>& batch : course.typical_batches) {
    const BatchSplit split{0, hardware.ranks, layout.micro_batch_size, workload.tokens_in_sequence(), course.packs};
    const std::vector<MicroBatch> micro_batches =
        objective.method == Method::sft ? split_batch(batch, split) : deal_rows(rows_of(batch), split);
    trainer.begin_step(0);
    for (const MicroBatch& micro_batch : micro_batches)
      rehearse_micro_batch(trainer, workload, micro_batch.tokens, &micro_batch == &micro_batches.back());
    trainer.finish_gradient();
    trainer.update({});
    const auto count = static_cast<double>(course.typical_batches.size());
    step_seconds = device.seconds() / count;
    step_targets += static_cast<double>(count_targets(batch)) / count;
  }
  if (!course.steps) return {step_targets / step_seconds};

  const double before = device.seconds();
  trainer.evaluate(largest);
  const double scoring = (device.seconds() - before) * static_cast<double>(course.scored_tokens) /
                         static_cast<double>(hardware.ranks * std::ssize(largest.ids));
  const double answering = time_answers(trainer, device, workload, layout,
                                        answers_for_rank(course.held_out_answers, layout, hardware.ranks));
  return {step_targets / step_seconds, static_cast<double>(*course.steps) * step_seconds + scoring + answering};
}

}  // namespace finetune
