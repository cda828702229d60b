#include "train/objective.hpp"

#include "train/micro_batches.hpp"

namespace finetune {

double SftObjective::normaliser(std::span<const Sequence> batch) const {
  return static_cast<double>(count_targets(batch));
}

void SftObjective::add_metrics(StepMetrics& metrics, double cross_entropy_sum) const {
  metrics.loss = cross_entropy_sum / static_cast<double>(metrics.tokens);
}

double SftObjective::held_out_loss(const Sequences& held_out, double cross_entropy_sum) const {
  return cross_entropy_sum / static_cast<double>(held_out.targets());
}

}  // namespace finetune
