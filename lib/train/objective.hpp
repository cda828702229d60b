// What training minimises. Every objective is a weighted sum of the targets' cross-entropies, divided by a number that
// is the same on every rank, so one trainer serves them all.
#pragma once

#include "data/batches.hpp"
#include "model/transformer.hpp"
#include "report/run_record.hpp"

namespace finetune {

class Objective {
 public:
  virtual ~Objective() = default;

  // What the weighted sum over the whole `batch` is divided by. With 0 there is nothing to learn, and no update.
  virtual double normaliser(std::span<const Sequence> batch) const = 0;
  // The weights of one rank's micro-batch, which must outlive the result.
  virtual TargetWeights weights(const TokenBatch& micro_batch) const = 0;

  // These get the plain sum of the cross-entropies over all ranks.
  virtual void add_metrics(StepMetrics& metrics, double cross_entropy_sum) const = 0;
  virtual double held_out_loss(const Sequences& held_out, double cross_entropy_sum) const = 0;
};

// Supervised fine-tuning: the mean cross-entropy of the targets. It needs no scoring pass.
class SftObjective final : public Objective {
 public:
  double normaliser(std::span<const Sequence> batch) const override;
  TargetWeights weights(const TokenBatch&) const override { return {}; }
  void add_metrics(StepMetrics& metrics, double cross_entropy_sum) const override;
  double held_out_loss(const Sequences& held_out, double cross_entropy_sum) const override;
};

}  // namespace finetune
