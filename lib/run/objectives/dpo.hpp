// Direct preference optimisation (Rafailov et al., 2023), with the sigmoid loss and the mean over the pairs.
#pragma once

#include "checkpoint/reference_scores.hpp"
#include "run/objectives/objective.hpp"

namespace finetune {

class DpoObjective final : public Objective {
 public:
  explicit DpoObjective(const ObjectiveContext& context);

  void prepare(const std::function<void()>& load_initial) override;
  std::optional<StepWork> begin_step(std::span<const Sequence> batch, StepMetrics& metrics) override;
  TargetWeights weights(const MicroBatch& micro_batch) override;
  void end_step(StepMetrics& metrics, double) override;
  Evaluation evaluate() override;

 private:
  // Of all ranks. Nothing if the run is to stop.
  std::optional<std::vector<PairScore>> score(std::span<const Row> pairs, bool held_out, bool may_stop);
  std::vector<Row> held_out_pairs(int64_t first) const;
  int64_t held_out_at_once() const;
  // Beta times the log of how much likelier each answer has become.
  PairScore rewards_of(const PairScore& score) const;
  Evaluation judge(std::span<const PairScore> scores, const std::string& prefix) const;

  ObjectiveContext context_;
  double beta_;
  ReferenceScores reference_;
  std::vector<Row> pairs_;               // of the present step
  std::map<int64_t, PairScore> scores_;  // of this rank's, by their places
};

}  // namespace finetune
