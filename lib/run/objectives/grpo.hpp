// Group relative policy optimisation (Shao et al., 2024), with the mean over the step's tokens that TRL calls "dapo".
// Each answer is learned from once, by the weights that wrote it, so the probability ratio is 1 and is never clipped.
#pragma once

#include "data/examples/id_rows.hpp"
#include "run/objectives/rollouts.hpp"

namespace finetune {

// How many answers each held-out prompt gets. A few prompts get several, so that their mean is less noisy.
int64_t answers_for_held_out(const GrpoConfig& grpo, int64_t prompts);

class GrpoObjective final : public Objective {
 public:
  explicit GrpoObjective(const ObjectiveContext& context);

  std::optional<StepWork> begin_step(std::span<const Sequence> batch, StepMetrics& metrics) override;
  TargetWeights weights(const MicroBatch& micro_batch) override;
  void end_step(StepMetrics& metrics, double) override;
  Evaluation evaluate() override;

 private:
  uint64_t seed_for(int64_t step) const;
  ShownAnswers best_and_worst(std::span<const Row> prompts, std::span<const Rollout> answers);
  void warn_if_stuck(bool learns, const StepMetrics& metrics);

  ObjectiveContext context_;
  const GrpoConfig& config_;
  Rollouts rollouts_;
  int64_t idle_steps_ = 0;
  // These are of the present step's answers.
  std::vector<OwnedRow> texts_;
  std::vector<double> advantages_;
  std::vector<double> divergences_;  // summed over the tokens of each that this rank has
};

}  // namespace finetune
