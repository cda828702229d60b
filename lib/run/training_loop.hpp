// The steps of a run: batches in, updates and metrics out.
#pragma once

#include "checkpoint/checkpoint_record.hpp"
#include "run/objectives/objective.hpp"

namespace finetune {

// Every rank throws it at once.
class Diverged : public RunError {
 public:
  using RunError::RunError;
};

class TrainingLoop {
 public:
  TrainingLoop(const ObjectiveContext& context, Objective& objective);

  LoopState state() const { return {step_, updates_, loss_scale_.value(), loss_scale_.good_steps()}; }
  void restore(const LoopState& state, DType precision_then);

  // Trains one step. Nothing if it was given up for a stop, which leaves the state as it was.
  std::optional<StepMetrics> run_step();
  // Empty if no rows are held out, evaluation is off, or the run is to stop.
  Evaluation evaluate();
  Evaluation evaluate_if_due();

 private:
  bool find_gradient(const StepWork& work, StepMetrics& metrics);
  [[noreturn]] void diverged(int64_t step, std::string_view symptom) const;

  const RunConfig& config_;
  Corpus& corpus_;
  Team& team_;
  Trainer& trainer_;
  StopAgreement& stopping_;
  Objective& objective_;
  LossScale loss_scale_;
  int64_t step_ = 0;
  int64_t updates_ = 0;
};

}  // namespace finetune
