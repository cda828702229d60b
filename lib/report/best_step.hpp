// The step with the least held-out loss or, for GRPO, the most held-out reward.
#pragma once

#include <span>

#include "report/run_record.hpp"

namespace finetune {

// What a step is judged by.
struct HeldOutScore {
  double value = 0;
  bool is_reward = false;

  const char* name() const { return is_reward ? "reward" : "loss"; }
};

std::optional<HeldOutScore> held_out_score(const Evaluation& evaluation);
inline std::optional<HeldOutScore> held_out_score(const StepMetrics& step) {
  return step.is_evaluated() ? held_out_score(Evaluation{step.eval_loss, step.measures}) : std::nullopt;
}

struct BestStep {
  int64_t step = 0;
  HeldOutScore score;
  int64_t evaluations_since = 0;
};

// Of equals, the first. Nothing if no step was evaluated.
std::optional<BestStep> best_step(std::span<const StepMetrics> steps);

// What to tell of a finished run whose result is well above its best, or is not its last step. Empty otherwise.
std::string remark_on_result(const RunRecord& record);

}  // namespace finetune
