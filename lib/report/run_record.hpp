// What there is to show of a run so far.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace finetune {

// What an objective reports besides its loss, by the names in metrics.jsonl.
using Measures = std::map<std::string, double>;
// It opens the names of those that are of the held-out rows.
constexpr const char* kHeldOutPrefix = "eval_";

inline std::optional<double> find_measure(const Measures& measures, const std::string& name) {
  return measures.contains(name) ? std::optional(measures.at(name)) : std::nullopt;
}

// Of the held-out rows. GRPO has no loss there, and goes by its reward.
struct Evaluation {
  std::optional<double> loss = {};
  Measures measures = {};
};

// The best and the worst of GRPO's answers to one prompt.
struct ShownAnswers {
  struct Answer {
    std::string text;
    double reward = 0;
  };

  int64_t step = 0;
  std::string prompt;
  Answer best;
  Answer worst;
};

struct StepMetrics {
  void add(Evaluation evaluation) {
    eval_loss = evaluation.loss;
    measures.merge(evaluation.measures);
  }
  bool is_evaluated() const { return eval_loss || measures.contains("eval_reward"); }

  int64_t step = 0;
  int64_t tokens = 0;  // targets; with none, the step changes nothing and has no loss
  double loss = 0;
  double gradient_norm = 0;
  double learning_rate = 0;
  double seconds = 0;
  std::optional<double> loss_scale;
  int retries = 0;
  std::optional<double> eval_loss;
  int64_t all_tokens = 0;  // targets or not
  Measures measures = {};
  std::shared_ptr<ShownAnswers> shown = {};  // until the step is recorded
};

struct RunTotals {
  void add(const StepMetrics& step) {
    targets += step.tokens;
    all_tokens += step.all_tokens;
    seconds += step.seconds;
  }
  double per_second(int64_t count) const { return static_cast<double>(count) / seconds; }

  int64_t targets = 0;
  int64_t all_tokens = 0;
  double seconds = 0;
};

struct Sample {
  std::string prompt;
  std::string before;
  std::optional<std::string> after;  // absent until the run ends
};

enum class RunState { running, stopped, failed, finished };

struct RunRecord {
  std::string model;
  RunState state = RunState::running;
  std::string failure;  // the message, when it failed
  int64_t total_steps = 0;
  std::vector<std::pair<std::string, std::string>> facts;  // such as the device and the layout, by label
  std::vector<std::pair<std::string, int64_t>> memory;     // planned bytes on a device, by use
  int64_t memory_budget = 0;                               // what a device has to offer
  Evaluation initial;
  std::vector<StepMetrics> steps;
  std::vector<Sample> samples;
  std::string config;       // as indented JSON
  std::string name = {};    // that of its output folder
  bool keeps_best = false;  // as its result, and not the last step
  std::vector<ShownAnswers> recent_answers = {};
};

}  // namespace finetune
