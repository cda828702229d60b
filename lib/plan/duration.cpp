#include "plan/duration.hpp"

#include "backend/dry_run.hpp"
#include "plan/planner.hpp"

namespace finetune {

Duration estimate_duration(const Workload& workload, const Layout& layout, const Hardware& hardware, const Rates& rates,
                           const Course& course) {
  DryRunBackend device(hardware.device, rates);
  DryRunCommunicator peers(device, hardware.ranks);
  Trainer trainer(device, peers, workload, layout, {DryRunBackend::kUnlimited, DryRunBackend::kUnlimited});
  const int64_t length = workload.sequence_length;
  const TokenBatch largest = TokenBatch::largest(layout.micro_batch_size, length);

  double step_seconds = 0;
  double step_targets = 0;
  if (course.typical_batches.empty()) {
    step_seconds = time_full_step(trainer, device, workload, layout, hardware.ranks);
    step_targets = static_cast<double>(workload.batch_size * (length - 1));
  }
  for (const std::vector<Sequence>& batch : course.typical_batches) {
    const auto micro_batches = split_batch(batch, {0, hardware.ranks, layout.micro_batch_size, length});
    trainer.begin_step(0);
    for (const TokenBatch& micro_batch : micro_batches)
      trainer.accumulate(micro_batch, {}, &micro_batch == &micro_batches.back());
    trainer.finish_gradient();
    trainer.update({});
    const auto count = static_cast<double>(course.typical_batches.size());
    step_seconds = device.seconds() / count;
    step_targets += static_cast<double>(count_targets(batch)) / count;
  }
  if (!course.steps) return {step_targets / step_seconds};

  const double before = device.seconds();
  trainer.evaluate(largest);
  const double evaluations =
      static_cast<double>(course.held_out_tokens) / static_cast<double>(hardware.ranks * std::ssize(largest.ids));
  return {step_targets / step_seconds,
          static_cast<double>(*course.steps) * step_seconds + evaluations * (device.seconds() - before)};
}

}  // namespace finetune
