#include "run/training_loop.hpp"

#include <algorithm>
#include <chrono>
#include <cmath>

namespace finetune {

TrainingLoop::TrainingLoop(const ObjectiveContext& context, Objective& objective)
    : config_(context.job.config),
      corpus_(context.corpus),
      team_(context.team),
      trainer_(context.trainer),
      stopping_(context.stopping),
      objective_(objective),
      loss_scale_(context.workload.precision, config_.training.initial_loss_scale) {}

void TrainingLoop::restore(const LoopState& state, DType precision_then) {
  step_ = state.step;
  updates_ = state.updates;
  if (loss_scale_.is_dynamic() && precision_then == DType::f16)
    loss_scale_.restore(state.loss_scale, state.steps_at_scale);
}

Evaluation TrainingLoop::evaluate() {
  if (corpus_.held_out().targets() == 0 || config_.training.eval_every == 0 || stopping_.is_stopping()) return {};
  return objective_.evaluate();
}

Evaluation TrainingLoop::evaluate_if_due() {
  const int64_t every = config_.training.eval_every;
  if (every == 0 || (step_ % every != 0 && step_ != corpus_.total_steps())) return {};
  Evaluation result = evaluate();
  if (result.loss && !std::isfinite(*result.loss)) diverged(step_, "the held-out loss is not finite");
  return result;
}

void TrainingLoop::diverged(int64_t step, std::string_view symptom) const {
  const char* wider = R"(set precision to "bf16", on Ampere or newer, or "fp32")";
  // Before the first update only the precision can be at fault.
  if (loss_scale_.is_dynamic() && updates_ == 0) {
    throw Diverged("training diverged at step {}: {}; this model needs more range than fp16 has, so {}", step, symptom,
                   wider);
  }
  throw Diverged("training diverged at step {}: {}; lower optimizer.learning_rate{}", step, symptom,
                 loss_scale_.is_dynamic() ? fmt::format(", or {}", wider) : "");
}

// A step that overflows fp16 is done again with a smaller loss scale, so no batch is lost.
bool TrainingLoop::find_gradient(const StepWork& work, StepMetrics& metrics) {
  const auto& [micro_batches, normaliser] = work;
  for (;; ++metrics.retries) {
    BackwardOptions options{
        .loss_scale = static_cast<float>(loss_scale_.value() / normaliser),
        .dropout = static_cast<float>(config_.training.dropout),
        .dropout_key = derive_key(key_for(config_.seed, RandomUse::dropout), static_cast<uint64_t>(metrics.step))};
    trainer_.begin_step(derive_key(key_for(config_.seed, RandomUse::rounding), static_cast<uint64_t>(metrics.step)));
    for (const MicroBatch& micro_batch : micro_batches) {
      // Several ranks finish the step instead, because agreeing here would make each wait for its device.
      if (team_.communicator().size() == 1 && stopping_.confer()) return false;
      options.weights = objective_.weights(micro_batch);
      trainer_.accumulate(micro_batch.tokens, options, /*last=*/&micro_batch == &micro_batches.back());
      team_.heartbeat();
    }
    const StepTotals totals = trainer_.finish_gradient();
    if (!std::isfinite(totals.loss)) {
      diverged(metrics.step,
               fmt::format("the loss is not finite, because {} overflows", trainer_.find_overflow(micro_batches)));
    }
    if (std::isfinite(totals.gradient_squares)) {
      objective_.end_step(metrics, totals.loss);
      metrics.gradient_norm = std::sqrt(double{totals.gradient_squares}) / loss_scale_.value();
      stopping_.confer();
      return true;
    }
    if (!loss_scale_.back_off()) {
      diverged(metrics.step, loss_scale_.is_dynamic() ? "the gradient overflows even at the smallest loss scale"
                                                      : "the gradient is not finite");
    }
    trainer_.discard_gradient();
  }
}

std::optional<StepMetrics> TrainingLoop::run_step() {
  const int64_t step = step_ + 1;
  const auto start = std::chrono::steady_clock::now();
  const OptimizerConfig& optimizer = config_.optimizer;
  StepMetrics metrics{.step = step};
  const std::optional<StepWork> work = objective_.begin_step(corpus_.batches().at(step), metrics);
  if (!work) return std::nullopt;
  metrics.learning_rate = optimizer.rule.learning_rate *
                          learning_rate_factor(optimizer.schedule, step, optimizer.warmup_steps, corpus_.total_steps());
  if (work->normaliser > 0) {
    if (!find_gradient(*work, metrics)) return std::nullopt;
    const double clipping =
        optimizer.clip_norm > 0 ? std::min(1.0, optimizer.clip_norm / (metrics.gradient_norm + 1e-6)) : 1;
    OptimizerStep rule = optimizer.rule;
    rule.step = ++updates_;
    rule.learning_rate = metrics.learning_rate;
    rule.gradient_scale = clipping / loss_scale_.value();
    trainer_.update(rule);
    if (loss_scale_.is_dynamic()) metrics.loss_scale = loss_scale_.value();
    loss_scale_.note_good_step();
  }
  metrics.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  step_ = step;
  return metrics;
}

}  // namespace finetune
