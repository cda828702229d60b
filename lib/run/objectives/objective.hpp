// What training minimises. Every objective's gradient is that of a weighted sum of the targets' cross-entropies,
// divided by a number that is the same on every rank, so one trainer serves them all. Every rank makes the same calls.
#pragma once

#include "checkpoint/inputs.hpp"
#include "report/run_record.hpp"
#include "run/inputs/corpus.hpp"
#include "run/stopping.hpp"
#include "train/trainer.hpp"

namespace finetune {

// What an objective works with. All of it outlives the objective.
struct ObjectiveContext {
  Job& job;
  Corpus& corpus;
  const Inputs& inputs;
  Team& team;
  Trainer& trainer;
  StopAgreement& stopping;
  const Workload& workload;
  const Layout& layout;

  BatchSplit split() const {
    return {team.communicator().rank(), team.communicator().size(), layout.micro_batch_size,
            workload.tokens_in_sequence(), job.config.data.packing};
  }
};

struct StepWork {
  std::vector<MicroBatch> micro_batches;  // this rank's
  double normaliser = 0;                  // what the weighted sum is divided by. With 0 there is no update
};

class Objective {
 public:
  virtual ~Objective() = default;

  // Comes before any weight is loaded. An objective that must see the model as the run began calls `load_initial`.
  virtual void prepare(const std::function<void()>& /*load_initial*/) {}

  // Counts the step's tokens in `metrics`. Nothing if the run is to stop.
  virtual std::optional<StepWork> begin_step(std::span<const Sequence> batch, StepMetrics& metrics) = 0;
  // For one of that step's micro-batches, each time that it is run.
  virtual TargetWeights weights(const MicroBatch& micro_batch) = 0;
  // Once the gradient is found. It gets the plain sum of the cross-entropies over all ranks.
  virtual void end_step(StepMetrics& metrics, double cross_entropy_sum) = 0;

  // Of the held-out rows, of which there are some. Empty if the run is to stop.
  virtual Evaluation evaluate() = 0;
};

std::unique_ptr<Objective> make_objective(const ObjectiveContext& context);

// Sets `tokens` and `all_tokens`.
void count_tokens(std::span<const Row> rows, StepMetrics& metrics);

}  // namespace finetune
