// The step with the least held-out loss.
#pragma once

#include <span>

#include "report/run_record.hpp"

namespace finetune {

struct BestStep {
  int64_t step = 0;
  double loss = 0;
  int64_t evaluations_since = 0;
};

// Of equals, the first. Nothing if no step was evaluated.
std::optional<BestStep> best_step(std::span<const StepMetrics> steps);

// What to tell of a finished run whose result is well above its best, or is not its last step. Empty otherwise.
std::string remark_on_result(const RunRecord& record);

}  // namespace finetune
