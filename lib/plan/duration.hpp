// How long a run will take, by the dry run's clocks.
#pragma once

#include "backend/rates.hpp"
#include "devices/hardware.hpp"
#include "train/layout.hpp"
#include "train/micro_batches.hpp"

namespace finetune {

// A run's work, as far as it is known.
struct Course {
  std::vector<std::vector<Sequence>> typical_batches;  // with none, every row is taken to be full and all targets
  std::optional<int64_t> steps;
  bool packs = false;
  int64_t scored_tokens = 0;     // over all the evaluations, and for DPO's reference
  int64_t held_out_answers = 0;  // over all of GRPO's evaluations
};

struct Duration {
  double tokens_per_second = 0;   // of targets and without evaluation, as in summary.json
  std::optional<double> seconds;  // of all the steps and evaluations
};

Duration estimate_duration(const Workload& workload, const Layout& layout, const Hardware& hardware, const Rates& rates,
                           const Course& course);

}  // namespace finetune
