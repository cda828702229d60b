// The calls that an objective makes of the trainer, with made-up values, for the dry run.
#pragma once

#include "backend/dry_run.hpp"
#include "train/trainer.hpp"

namespace finetune {

TokenBatch largest_micro_batch(const Workload& workload, const Layout& layout);

void rehearse_micro_batch(Trainer& trainer, const Workload& workload, const TokenBatch& batch, bool last);

// How many of `answers` each rank writes.
int64_t answers_for_rank(int64_t answers, const Layout& layout, int ranks);

// How long the ranks take to write so many answers, each up to its limit. 0 unless the objective is GRPO.
double time_answers(Trainer& trainer, const DryRunBackend& device, const Workload& workload, const Layout& layout,
                    int64_t answers_of_rank);

// Takes the first step of a `trainer` that works on `device`, with every row full, and returns its time.
double time_full_step(Trainer& trainer, const DryRunBackend& device, const Workload& workload, const Layout& layout,
                      int ranks);

}  // namespace finetune
