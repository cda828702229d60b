#include "run/objectives/dpo.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/log.hpp"

namespace finetune {
namespace {

// Whatever the reference's scores depend on, besides the pairs.
std::string describe_reference(const ObjectiveContext& context) {
  const Job& job = context.job;
  const auto& fingerprints = context.inputs.fingerprints;
  return fmt::format("{} {} {} {} {} {} {}", fingerprints.at("model"), job.adapter ? fingerprints.at("lora.init") : "-",
                     job.lora.nf4 ? "nf4" : "original", name_of(context.workload.precision),
                     job.config.random_init ? std::to_string(job.config.seed) : "-", job.spec.vocab_size,
                     job.model.lora.tokens.size());
}

// `log_probs` are those of the micro-batch's targets.
std::vector<PairScore> sum_by_pair(std::span<const Row> pairs, const MicroBatch& micro_batch,
                                   std::span<const float> log_probs, bool held_out) {
  const auto take_sum = [&](const Row& text) {
    const auto own = log_probs.first(static_cast<size_t>(text.targets()));
    log_probs = log_probs.subspan(own.size());
    return std::accumulate(own.begin(), own.end(), 0.0);
  };
  std::vector<PairScore> scores;
  for (const int64_t place : micro_batch.rows) {
    const std::vector<Row> texts = pairs[place].texts();
    scores.push_back({key_of_pair(pairs[place], held_out), take_sum(texts[0]), take_sum(texts[1])});
  }
  return scores;
}

}  // namespace

DpoObjective::DpoObjective(const ObjectiveContext& context)
    : context_(context),
      beta_(context.job.config.dpo->beta),
      reference_(context.job.config.output / kReferenceFile, describe_reference(context), context.team) {}

std::optional<std::vector<PairScore>> DpoObjective::score(std::span<const Row> pairs, bool held_out, bool may_stop) {
  std::vector<PairScore> own;
  for (const MicroBatch& micro_batch : deal_rows(pairs, context_.split())) {
    const std::vector<float> log_probs = context_.trainer.score(micro_batch.tokens, /*as_in_training=*/!held_out);
    std::ranges::copy(sum_by_pair(pairs, micro_batch, log_probs, held_out), std::back_inserter(own));
    context_.team.device().synchronize();
    context_.team.heartbeat();
    if (may_stop && context_.stopping.confer()) return std::nullopt;
  }
  return context_.team.all_gather_values(own);
}

int64_t DpoObjective::held_out_at_once() const {
  return 16 * context_.layout.micro_batch_size * context_.team.communicator().size();
}

std::vector<Row> DpoObjective::held_out_pairs(int64_t first) const {
  return rows_of(context_.corpus.held_out().slice(first, held_out_at_once()));
}

// The pairs are scored in the batches in which they first come, so their rounding is the same there as in the first
// step, and does not depend on when the run was stopped or lengthened.
void DpoObjective::prepare(const std::function<void()>& load_initial) {
  Corpus& corpus = context_.corpus;
  const int64_t steps = std::min(corpus.total_steps(), corpus.batches().steps_per_epoch());
  const int64_t held_out_count = context_.job.config.training.eval_every > 0 ? corpus.held_out().size() : 0;
  const int64_t batches = steps + ceil_div(held_out_count, held_out_at_once());
  bool loaded = false;
  for (int64_t batch = 0; batch < batches; ++batch) {
    const bool held_out = batch >= steps;
    const std::vector<Row> pairs =
        held_out ? held_out_pairs((batch - steps) * held_out_at_once()) : rows_of(corpus.batches().at(batch + 1));
    if (std::ranges::all_of(pairs, [&](const Row& pair) { return reference_.has(key_of_pair(pair, held_out)); }))
      continue;
    if (!std::exchange(loaded, true)) {
      load_initial();
      log::info("Scoring the pairs with the model as it starts, which is the reference");
    }
    log::progress(fmt::format("scoring the reference {}/{}", batch + 1, batches));
    const std::vector<PairScore> scores = score(pairs, held_out, /*may_stop=*/false).value();
    if (!std::ranges::all_of(scores, [](const PairScore& one) { return std::isfinite(one.chosen + one.rejected); })) {
      throw RunError(R"(the reference's scores are not finite, because {} overflows; set precision to "bf16", on )"
                     R"(Ampere or newer, or "fp32")",
                     context_.trainer.find_overflow(deal_rows(pairs, context_.split())));
    }
    reference_.add(scores);
  }
}

PairScore DpoObjective::rewards_of(const PairScore& score) const {
  const PairScore& reference = reference_.at(score.key);
  return {score.key, beta_ * (score.chosen - reference.chosen), beta_ * (score.rejected - reference.rejected)};
}

std::optional<StepWork> DpoObjective::begin_step(std::span<const Sequence> batch, StepMetrics& metrics) {
  pairs_ = rows_of(batch);
  scores_.clear();
  count_tokens(pairs_, metrics);
  return StepWork{deal_rows(pairs_, context_.split()), static_cast<double>(pairs_.size())};
}

TargetWeights DpoObjective::weights(const MicroBatch& micro_batch) {
  const auto each = [this, &micro_batch](std::span<const float> log_probs) {
    const std::vector<PairScore> scores = sum_by_pair(pairs_, micro_batch, log_probs, /*held_out=*/false);
    std::vector<float> weights;
    for (size_t i = 0; i < scores.size(); ++i) {
      const int64_t place = micro_batch.rows[i];
      const PairScore rewards = rewards_of(scores_[place] = scores[i]);
      // The slope of -log sigmoid(margin).
      auto weight = static_cast<float>(beta_ / (1 + std::exp(rewards.chosen - rewards.rejected)));
      for (const Row& text : pairs_[place].texts())
        weights.insert(weights.end(), static_cast<size_t>(text.targets()), std::exchange(weight, -weight));
    }
    return weights;
  };
  return {each, /*needs_scores=*/true};
}

Evaluation DpoObjective::judge(std::span<const PairScore> scores, const std::string& prefix) const {
  double loss = 0;
  Measures sums;
  for (const PairScore& score : scores) {
    const PairScore rewards = rewards_of(score);
    const double margin = rewards.chosen - rewards.rejected;
    loss += std::max(-margin, 0.0) + std::log1p(std::exp(-std::abs(margin)));
    sums["reward"] += rewards.chosen;
    sums["margin"] += margin;
    sums["accuracy"] += margin > 0 ? 1 : 0;
  }
  const auto count = static_cast<double>(scores.size());
  Evaluation means{loss / count};
  for (const auto& [name, sum] : sums) means.measures[prefix + name] = sum / count;
  return means;
}

void DpoObjective::end_step(StepMetrics& metrics, double) {
  std::vector<PairScore> own;
  own.reserve(scores_.size());
  for (const auto& [place, score] : scores_) own.push_back(score);
  Evaluation means = judge(context_.team.all_gather_values(own), "");
  metrics.loss = means.loss.value();
  metrics.measures = std::move(means.measures);
}

Evaluation DpoObjective::evaluate() {
  std::vector<PairScore> all;
  for (int64_t first = 0; first < context_.corpus.held_out().size(); first += held_out_at_once()) {
    if (first > 0) log::progress(fmt::format("evaluating {}/{}", first, context_.corpus.held_out().size()));
    const auto scores = score(held_out_pairs(first), /*held_out=*/true, /*may_stop=*/true);
    if (!scores) return {};
    all.insert(all.end(), scores->begin(), scores->end());
  }
  return judge(all, kHeldOutPrefix);
}

}  // namespace finetune
