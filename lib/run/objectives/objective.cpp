#include "run/objectives/objective.hpp"

#include "run/objectives/dpo.hpp"
#include "run/objectives/grpo.hpp"
#include "run/objectives/sft.hpp"

namespace finetune {

std::unique_ptr<Objective> make_objective(const ObjectiveContext& context) {
  if (context.job.config.dpo) return std::make_unique<DpoObjective>(context);
  if (context.job.config.grpo) return std::make_unique<GrpoObjective>(context);
  return std::make_unique<SftObjective>(context);
}

void count_tokens(std::span<const Row> rows, StepMetrics& metrics) {
  for (const Row& row : rows) {
    metrics.tokens += row.targets();
    metrics.all_tokens += row.size();
  }
}

}  // namespace finetune
