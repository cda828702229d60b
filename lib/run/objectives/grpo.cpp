#include "run/objectives/grpo.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/log.hpp"
#include "core/random.hpp"

namespace finetune {
namespace {

// TRL adds this to a group's deviation.
constexpr double kLeastDeviation = 1e-4;
constexpr int64_t kWantedHeldOutAnswers = 64;
constexpr int64_t kHeldOutPromptsAtOnce = 256;
constexpr int64_t kIdleStepsToWarn = 5;

// Adds those of one group, and returns the deviation of its rewards.
double add_advantages(std::vector<double>& advantages, std::span<const Rollout> group) {
  // Equal rewards give exactly 0 this way.
  const double origin = group.front().reward;
  double mean = 0;
  double squares = 0;
  for (const Rollout& answer : group) mean += (answer.reward - origin) / static_cast<double>(group.size());
  for (const Rollout& answer : group) squares += std::pow(answer.reward - origin - mean, 2);
  const double deviation = std::sqrt(squares / static_cast<double>(group.size() - 1));
  for (const Rollout& answer : group)
    advantages.push_back((answer.reward - origin - mean) / (deviation + kLeastDeviation));
  return deviation;
}

Measures measure_answers(std::span<const Rollout> answers, const std::string& prefix) {
  double reward = 0;
  double tokens = 0;
  for (const Rollout& answer : answers) {
    reward += answer.reward;
    tokens += static_cast<double>(answer.ids.size());
  }
  const auto count = static_cast<double>(answers.size());
  return {{prefix + "reward", reward / count},
          {prefix + "length", tokens / count},
          {prefix + "cut_off", static_cast<double>(std::ranges::count(answers, true, &Rollout::is_cut_off))}};
}

OwnedRow text_with_answer(const Row& prompt, const Rollout& answer) {
  OwnedRow text{{prompt.ids.begin(), prompt.ids.end()}, std::vector<TokenId>(prompt.ids.size(), kIgnoredLabel)};
  for (auto* tokens : {&text.ids, &text.labels}) tokens->insert(tokens->end(), answer.ids.begin(), answer.ids.end());
  return text;
}

}  // namespace

int64_t answers_for_held_out(const GrpoConfig& grpo, int64_t prompts) {
  return std::min(grpo.generations, ceil_div(kWantedHeldOutAnswers, std::max<int64_t>(prompts, 1)));
}

GrpoObjective::GrpoObjective(const ObjectiveContext& context)
    : context_(context), config_(context.job.config.grpo.value()), rollouts_(context) {}

uint64_t GrpoObjective::seed_for(int64_t step) const {
  return derive_key(key_for(context_.job.config.seed, RandomUse::sampling), static_cast<uint64_t>(step));
}

// Of the prompt whose answers differ most.
ShownAnswers GrpoObjective::best_and_worst(std::span<const Row> prompts, std::span<const Rollout> answers) {
  ShownAnswers shown;
  const auto size = static_cast<size_t>(config_.generations);
  for (size_t index = 0; index < prompts.size(); ++index) {
    const auto group = answers.subspan(index * size, size);
    const auto [worst, best] = std::ranges::minmax_element(group, {}, &Rollout::reward);
    if (index > 0 && best->reward - worst->reward <= shown.best.reward - shown.worst.reward) continue;
    const Row& prompt = prompts[index];
    shown = {.prompt = rollouts_.text_of(prompt),
             .best = {rollouts_.text_of(prompt, *best), best->reward},
             .worst = {rollouts_.text_of(prompt, *worst), worst->reward}};
  }
  return shown;
}

void GrpoObjective::warn_if_stuck(bool learns, const StepMetrics& metrics) {
  // Once a run has learned something, equal rewards may well mean that it is done.
  if (learns) idle_steps_ = kIdleStepsToWarn;
  if (++idle_steps_ != kIdleStepsToWarn) return;
  const bool mostly_cut = 2 * metrics.measures.at("cut_off") > static_cast<double>(texts_.size());
  log::warning("for {} steps all answers to a prompt got the same reward, so nothing was learned. See them in {}{}",
               kIdleStepsToWarn, kReportFile,
               mostly_cut ? "; most were cut off, so try a higher grpo.max_new_tokens" : ", and check grpo.reward");
}

std::optional<StepWork> GrpoObjective::begin_step(std::span<const Sequence> batch, StepMetrics& metrics) {
  const std::vector<Row> prompts = rows_of(batch);
  const auto answers = rollouts_.sample(prompts, config_.generations, seed_for(metrics.step));
  if (!answers) return std::nullopt;
  metrics.measures = measure_answers(*answers, "");
  metrics.shown = std::make_shared<ShownAnswers>(best_and_worst(prompts, *answers));

  texts_.clear();
  advantages_.clear();
  const auto size = static_cast<size_t>(config_.generations);
  for (const Row& prompt : prompts) {
    const auto group = std::span(*answers).subspan(texts_.size(), size);
    metrics.measures["reward_std"] += add_advantages(advantages_, group) / static_cast<double>(prompts.size());
    for (const Rollout& answer : group) texts_.push_back(text_with_answer(prompt, answer));
  }
  divergences_.assign(texts_.size(), 0);
  std::vector<Row> rows;
  // An answer with no advantage has no gradient, unless the reference draws it.
  std::vector<bool> wanted;
  for (const OwnedRow& text : texts_) {
    wanted.push_back(config_.beta > 0 || advantages_[rows.size()] != 0);
    rows.push_back(text.view());
  }
  count_tokens(rows, metrics);
  warn_if_stuck(std::ranges::any_of(advantages_, [](double advantage) { return advantage != 0; }), metrics);
  return StepWork{deal_rows(rows, context_.split(), wanted), static_cast<double>(metrics.tokens)};
}

TargetWeights GrpoObjective::weights(const MicroBatch& micro_batch) {
  const float temperature = context_.workload.objective.temperature;
  std::vector<float> reference;
  if (config_.beta > 0) reference = context_.trainer.score_reference(micro_batch.tokens, temperature);
  const auto each = [this, &micro_batch, reference = std::move(reference)](std::span<const float> log_probs) {
    std::vector<float> weights;
    for (const int64_t place : micro_batch.rows) {
      divergences_[place] = 0;
      for (int64_t left = texts_[place].view().targets(); left > 0; --left) {
        const double gap = reference.empty() ? 0 : double{reference[weights.size()]} - log_probs[weights.size()];
        // TRL multiplies this estimate of the KL divergence by the ratio, which makes its slope the gap itself.
        divergences_[place] += std::expm1(gap) - gap;
        weights.push_back(static_cast<float>(advantages_[place] + config_.beta * gap));
      }
    }
    return weights;
  };
  return {each, /*needs_scores=*/config_.beta > 0, temperature};
}

void GrpoObjective::end_step(StepMetrics& metrics, double) {
  const auto tokens = static_cast<double>(metrics.tokens);
  for (size_t place = 0; place < texts_.size(); ++place)
    metrics.loss -= advantages_[place] * static_cast<double>(texts_[place].view().targets()) / tokens;
  if (config_.beta == 0) return;
  const std::vector<double> sums =
      context_.team.all_gather_values(std::vector{std::accumulate(divergences_.begin(), divergences_.end(), 0.0)});
  metrics.loss += config_.beta * (metrics.measures["kl"] = std::accumulate(sums.begin(), sums.end(), 0.0) / tokens);
}

// Every evaluation has the same random numbers, so that only the weights make a difference.
Evaluation GrpoObjective::evaluate() {
  const Sequences& held_out = context_.corpus.held_out();
  std::vector<Rollout> all;
  for (int64_t first = 0; first < held_out.size(); first += kHeldOutPromptsAtOnce) {
    log::progress(fmt::format("evaluating {}/{}", first, held_out.size()));
    const auto answers = rollouts_.sample(rows_of(held_out.slice(first, kHeldOutPromptsAtOnce)),
                                          answers_for_held_out(config_, held_out.size()), seed_for(-first));
    if (!answers) return {};
    all.insert(all.end(), answers->begin(), answers->end());
  }
  return {.measures = measure_answers(all, kHeldOutPrefix)};
}

}  // namespace finetune
