#include "run/training_loop.hpp"

#include <algorithm>
#include <chrono>
#include <cmath>

#include "core/log.hpp"

namespace finetune {

TrainingLoop::TrainingLoop(const RunConfig& config, Corpus& corpus, Team& team, Trainer& trainer,
                           const Workload& workload, const Layout& layout, std::function<StopRequest()> own_request)
    : config_(config),
      corpus_(corpus),
      team_(team),
      trainer_(trainer),
      objective_(*workload.objective),
      split_{team.communicator().rank(), team.communicator().size(), layout.micro_batch_size, workload.sequence_length},
      own_request_(std::move(own_request)),
      loss_scale_(workload.precision, config.training.initial_loss_scale) {}

void TrainingLoop::restore(const LoopState& state, DType precision_then) {
  step_ = state.step;
  updates_ = state.updates;
  if (loss_scale_.is_dynamic() && precision_then == DType::f16)
    loss_scale_.restore(state.loss_scale, state.steps_at_scale);
}

bool TrainingLoop::agree_to_stop() {
  request_ = std::max(request_, static_cast<StopRequest>(team_.all_max(static_cast<int64_t>(own_request_()))));
  return request_ >= StopRequest::save_and_stop;
}

std::optional<double> TrainingLoop::evaluate() {
  const Sequences& held_out = corpus_.held_out();
  if (held_out.targets() == 0 || config_.training.eval_every == 0) return std::nullopt;
  const int64_t at_once = split_.ranks * split_.micro_batch_size;
  double sum = 0;
  for (int64_t first = 0; first < held_out.size(); first += at_once) {
    if (request_ >= StopRequest::save_and_stop || (first > 0 && agree_to_stop())) return std::nullopt;
    if (first > 0) log::progress(fmt::format("evaluating {}/{}", first, held_out.size()));
    sum += trainer_.evaluate(split_batch(held_out.slice(first, at_once), split_).front());
    team_.heartbeat();
  }
  return objective_.held_out_loss(held_out, sum);
}

std::optional<double> TrainingLoop::evaluate_if_due() {
  const int64_t every = config_.training.eval_every;
  if (every == 0 || (step_ % every != 0 && step_ != corpus_.total_steps())) return std::nullopt;
  const std::optional<double> loss = evaluate();
  if (loss && !std::isfinite(*loss)) diverged(step_, "the held-out loss is not finite");
  return loss;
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
bool TrainingLoop::find_gradient(const std::vector<TokenBatch>& micro_batches, double normaliser,
                                 StepMetrics& metrics) {
  for (;; ++metrics.retries) {
    const BackwardOptions options{
        .loss_scale = static_cast<float>(loss_scale_.value() / normaliser),
        .dropout = static_cast<float>(config_.training.dropout),
        .dropout_key = derive_key(key_for(config_.seed, RandomUse::dropout), static_cast<uint64_t>(metrics.step))};
    trainer_.begin_step(derive_key(key_for(config_.seed, RandomUse::rounding), static_cast<uint64_t>(metrics.step)));
    for (const TokenBatch& micro_batch : micro_batches) {
      // Several ranks finish the step instead, because agreeing here would make each wait for its device.
      if (split_.ranks == 1 && agree_to_stop()) return false;
      trainer_.accumulate(micro_batch, options, /*last=*/&micro_batch == &micro_batches.back());
      team_.heartbeat();
    }
    const StepTotals totals = trainer_.finish_gradient();
    if (!std::isfinite(totals.loss)) {
      diverged(metrics.step,
               fmt::format("the loss is not finite, because {} overflows", trainer_.find_overflow(micro_batches)));
    }
    if (std::isfinite(totals.gradient_squares)) {
      objective_.add_metrics(metrics, totals.loss);
      metrics.gradient_norm = std::sqrt(double{totals.gradient_squares}) / loss_scale_.value();
      agree_to_stop();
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
  const std::vector<Sequence> batch = corpus_.batches().at(step);
  StepMetrics metrics{.step = step, .tokens = count_targets(batch)};
  for (const Sequence& sequence : batch) {
    for (const Row& row : sequence) metrics.all_tokens += row.size();
  }
  metrics.learning_rate = optimizer.rule.learning_rate *
                          learning_rate_factor(optimizer.schedule, step, optimizer.warmup_steps, corpus_.total_steps());
  if (const double normaliser = objective_.normaliser(batch); normaliser > 0) {
    if (!find_gradient(split_batch(batch, split_), normaliser, metrics)) return std::nullopt;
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
