// Supervised fine-tuning: the mean cross-entropy of the targets.
#pragma once

#include "run/objectives/objective.hpp"

namespace finetune {

class SftObjective final : public Objective {
 public:
  explicit SftObjective(const ObjectiveContext& context) : context_(context) {}

  std::optional<StepWork> begin_step(std::span<const Sequence> batch, StepMetrics& metrics) override;
  TargetWeights weights(const MicroBatch&) override { return {}; }
  void end_step(StepMetrics& metrics, double cross_entropy_sum) override;
  Evaluation evaluate() override;

 private:
  ObjectiveContext context_;
};

}  // namespace finetune
