#include "plan/rehearsal.hpp"

#include <algorithm>

namespace finetune {

TokenBatch largest_micro_batch(const Workload& workload, const Layout& layout) {
  return TokenBatch::largest(layout.micro_batch_size * workload.objective.texts_in_sequence(),
                             workload.sequence_length);
}

void rehearse_micro_batch(Trainer& trainer, const Workload& workload, const TokenBatch& batch, bool last) {
  const ObjectiveShape& objective = workload.objective;
  if (objective.has_reference) trainer.score_reference(batch, objective.temperature);
  BackwardOptions options;
  if (objective.method != Method::sft) {
    options.weights = {[&](std::span<const float>) { return std::vector<float>(batch.targets.size()); },
                       objective.needs_scores(), objective.temperature};
  }
  trainer.accumulate(batch, options, last);
}

int64_t answers_for_rank(int64_t answers, const Layout& layout, int ranks) {
  return layout.ranks_work_apart() ? ceil_div(answers, ranks) : answers;
}

// One step in the middle of the answers stands for all.
double time_answers(Trainer& trainer, const DryRunBackend& device, const Workload& workload, const Layout& layout,
                    int64_t answers_of_rank) {
  if (workload.objective.method != Method::grpo) return 0;
  const int64_t tokens = std::min(workload.objective.answer_tokens, workload.sequence_length - 1);
  const std::vector<TokenId> text(static_cast<size_t>(workload.sequence_length - ceil_div(tokens, 2)) + 1);
  double seconds = 0;
  trainer.generate(layout.answer_slots, workload.sequence_length, Writing::apart, [&](Decoder& decoder) {
    for (const size_t length : {text.size() - 1, text.size()}) {
      std::vector<Continuation> texts;
      for (int64_t slot = 0; slot < decoder.slots(); ++slot) texts.push_back({slot, std::span(text).first(length)});
      const double before = device.seconds();
      decoder.step(texts, {});
      seconds = device.seconds() - before;
    }
  });
  return seconds * static_cast<double>(tokens * ceil_div(answers_of_rank, layout.answer_slots));
}

double time_full_step(Trainer& trainer, const DryRunBackend& device, const Workload& workload, const Layout& layout,
                      int ranks) {
  const TokenBatch batch = largest_micro_batch(workload, layout);
  const int64_t earlier = ceil_div(ceil_div(workload.batch_size, ranks), layout.micro_batch_size) - 1;
  // The first has no sums to fetch, and the second stands for all the others before the last.
  double each_later = 0;
  for (int64_t i = 0; i < std::min<int64_t>(earlier, 2); ++i) {
    const double before = device.seconds();
    rehearse_micro_batch(trainer, workload, batch, /*last=*/false);
    each_later = device.seconds() - before;
  }
  rehearse_micro_batch(trainer, workload, batch, /*last=*/true);
  trainer.finish_gradient();
  trainer.update({});
  const double training = device.seconds() + static_cast<double>(std::max<int64_t>(earlier - 2, 0)) * each_later;
  return training +
         time_answers(trainer, device, workload, layout, answers_for_rank(workload.batch_size, layout, ranks));
}

}  // namespace finetune
