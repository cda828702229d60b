#include "run/output/progress.hpp"

#include <chrono>
#include <cmath>

#include "core/log.hpp"
#include "core/wording.hpp"
#include "report/best_step.hpp"

namespace finetune {

namespace {

constexpr size_t kRecentAnswers = 5;

// GRPO's loss says nothing of its progress.
std::string describe_step(const StepMetrics& metrics) {
  const Measures& measures = metrics.measures;
  if (measures.contains("length"))
    return fmt::format("reward {:.4f}  length {:.1f}", measures.at("reward"), measures.at("length"));
  const std::optional<double> accuracy = find_measure(measures, "accuracy");
  return fmt::format("loss {:.4f}{}", metrics.loss, accuracy ? fmt::format("  accuracy {:.2f}", *accuracy) : "");
}

std::string describe_evaluation(const StepMetrics& metrics) {
  const std::optional<HeldOutScore> score = held_out_score(metrics);
  if (!score) return "";
  const std::optional<double> accuracy = find_measure(metrics.measures, "eval_accuracy");
  return fmt::format("  held-out {} {:.4f}{}", score->name(), score->value,
                     accuracy ? fmt::format(" and accuracy {:.3f}", *accuracy) : "");
}

}  // namespace

Progress::Progress(RunRecord record, const std::optional<fs::path>& output) : record_(std::move(record)) {
  for (const StepMetrics& metrics : record_.steps) totals_.add(metrics);
  if (output) logs_.emplace(*output, record_);
}

void Progress::add_step(const StepMetrics& metrics) {
  totals_.add(metrics);
  record_.steps.push_back(metrics);
  if (const auto shown = std::exchange(record_.steps.back().shown, nullptr)) {
    std::vector<ShownAnswers>& recent = record_.recent_answers;
    recent.emplace_back(*shown).step = metrics.step;
    if (recent.size() > kRecentAnswers) recent.erase(recent.begin());
  }
  if (logs_) logs_->add_step(record_);

  const int64_t steps = record_.total_steps;
  pace_.add_step(metrics.seconds,
                 std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count());
  const double left = pace_.seconds_for(steps - metrics.step);
  const std::string line =
      fmt::format("step {}/{}  {}  {} tokens/s ({} targets/s)  {} left", metrics.step, steps, describe_step(metrics),
                  format_count(std::llround(totals_.per_second(totals_.all_tokens))),
                  format_count(std::llround(totals_.per_second(totals_.targets))), format_duration(left));
  if (metrics.is_evaluated() || metrics.step == steps) {
    log::info("{}{}", line, describe_evaluation(metrics));
  } else {
    log::progress(line);
  }
}

void Progress::add_final_samples(const std::vector<std::string>& texts) {
  for (size_t i = 0; i < texts.size(); ++i) record_.samples[i].after = texts[i];
}

void Progress::end(RunState state, const std::string& failure) {
  record_.state = state;
  record_.failure = failure;
  if (logs_) logs_->refresh(record_);
}

}  // namespace finetune
