// The steps of a run: batches in, updates and metrics out.
#pragma once

#include "checkpoint/checkpoint_record.hpp"
#include "run/inputs/corpus.hpp"
#include "train/micro_batches.hpp"
#include "train/trainer.hpp"

namespace finetune {

// What is to happen after the present step. The ranks follow whichever of their requests comes last here.
enum class StopRequest { none, save, save_and_stop, stop };

// Every rank throws it at once.
class Diverged : public RunError {
 public:
  using RunError::RunError;
};

class TrainingLoop {
 public:
  // `own_request` is asked whenever the ranks are waiting for each other anyway.
  TrainingLoop(const RunConfig& config, Corpus& corpus, Team& team, Trainer& trainer, const Workload& workload,
               const Layout& layout, std::function<StopRequest()> own_request);

  LoopState state() const { return {step_, updates_, loss_scale_.value(), loss_scale_.good_steps()}; }
  void restore(const LoopState& state, DType precision_then);

  // Trains one step. Nothing if it was given up for a stop, which leaves the state as it was.
  std::optional<StepMetrics> run_step();
  // The mean loss of the held-out rows. Nothing if there are none, evaluation is off, or the run is to stop.
  std::optional<double> evaluate();
  std::optional<double> evaluate_if_due();
  // What the ranks have agreed on since the last call.
  StopRequest take_request() { return std::exchange(request_, StopRequest::none); }

 private:
  bool find_gradient(const std::vector<TokenBatch>& micro_batches, double normaliser, StepMetrics& metrics);
  bool agree_to_stop();
  [[noreturn]] void diverged(int64_t step, std::string_view symptom) const;

  const RunConfig& config_;
  Corpus& corpus_;
  Team& team_;
  Trainer& trainer_;
  const Objective& objective_;
  BatchSplit split_;
  std::function<StopRequest()> own_request_;
  StopRequest request_ = StopRequest::none;
  LossScale loss_scale_;
  int64_t step_ = 0;
  int64_t updates_ = 0;
};

}  // namespace finetune
