#include "run/config/defaults.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <nlohmann/json.hpp>

#include "core/json.hpp"

namespace finetune {
namespace {

constexpr int64_t kLengthStep = 64;
constexpr int64_t kStepsWantedInEpoch = 50;
constexpr int64_t kUsualBatch = 8;
constexpr int64_t kMaxTokensInStep = 32768;

// A batch of pairs or prompts is counted before it is packed.
int64_t estimate_sequences(const RunConfig& config, const RowCounts& counts) {
  const bool packed = config.data.packing && config.method() == Method::sft;
  return packed ? ceil_div(counts.tokens, config.data.read.sequence_length) : counts.rows;
}

// Packing makes fewer and larger steps, so it needs enough data.
bool suitable_packing(const RowCounts& counts, int64_t length, int64_t batch_size) {
  return counts.windows == counts.rows ||
         ceil_div(counts.tokens, length) >= kStepsWantedInEpoch * std::max(batch_size, kUsualBatch);
}

int64_t suitable_batch(int64_t sequences, int64_t length) {
  const int64_t largest = std::clamp<int64_t>(kMaxTokensInStep / length, kUsualBatch, 64);
  const auto wanted = static_cast<uint64_t>(std::clamp<int64_t>(sequences / kStepsWantedInEpoch, 2, largest));
  return static_cast<int64_t>(std::bit_floor(wanted));
}

double suitable_epochs(int64_t tokens) { return tokens < 2'000'000 ? 3 : tokens < 20'000'000 ? 2 : 1; }

double suitable_learning_rate(bool supervised, bool lora, int64_t parameters) {
  if (lora) return supervised ? 2e-4 : 2e-5;
  if (parameters < 500'000'000) return supervised ? 5e-5 : 5e-6;
  if (parameters < 3'000'000'000) return supervised ? 2e-5 : 2e-6;
  return supervised ? 1e-5 : 1e-6;
}

}  // namespace

int64_t suitable_length(const RowCounts& surveyed, const ModelSpec& spec) {
  const int64_t for_text = std::max(surveyed.window_targets / kStepsWantedInEpoch, surveyed.longest_document);
  const int64_t needed = std::max({surveyed.longest_example, std::min(for_text, kUsualWindow), int64_t{1}});
  return std::min(round_up(needed, kLengthStep), spec.trained_length);
}

RowCounts plentiful_rows(int64_t length) {
  constexpr int64_t kRows = kStepsWantedInEpoch * kUsualBatch;
  return {.rows = kRows, .tokens = kRows * length};
}

int64_t estimate_steps(const RunConfig& config, const RowCounts& counts) {
  const auto in_epoch = ceil_div(estimate_sequences(config, counts), config.training.batch_size);
  return config.training.steps.value_or(std::llround(config.training.epochs * static_cast<double>(in_epoch)));
}

RunConfig with_defaults(RunConfig config, const ModelFacts& model, const std::function<RowCounts()>& count_rows) {
  const int64_t length = model.sequence_length;
  Json resolved = parse_json(config.resolved, "config");
  if (config.lora) {
    config.lora->nf4 = model.nf4;
    resolved["lora"]["base"] = model.nf4 ? "nf4" : "original";
  }
  const auto settle = [&](const char* section, const char* key, auto& field, const auto& choose) {
    if (resolved[section].contains(key)) return;
    field = choose();
    resolved[section][key] = field;
  };
  const bool supervised = config.method() == Method::sft;
  DataConfig& data = config.data;
  TrainingConfig& training = config.training;
  const auto steps = [&] { return training.steps ? *training.steps : estimate_steps(config, count_rows()); };

  settle("data", "sequence_length", data.read.sequence_length, [&] { return length; });
  settle("data", "packing", data.packing,
         [&] { return !supervised || suitable_packing(count_rows(), length, training.batch_size); });
  settle("training", "batch_size", training.batch_size, [&] {
    const int64_t sequences =
        suitable_batch(estimate_sequences(config, count_rows()), config.dpo ? 2 * length : length);
    return config.grpo ? std::min(sequences, kUsualBatch) : sequences;
  });
  if (!training.steps)
    settle("training", "epochs", training.epochs,
           [&] { return config.grpo ? 1 : suitable_epochs(count_rows().tokens); });
  settle("training", "eval_every", training.eval_every, [&] { return std::max<int64_t>(steps() / 10, 10); });
  settle("optimizer", "learning_rate", config.optimizer.rule.learning_rate,
         [&] { return suitable_learning_rate(supervised, config.lora.has_value(), model.parameters); });
  settle("optimizer", "warmup_steps", config.optimizer.warmup_steps,
         [&] { return std::min<int64_t>(steps() / 20, 100); });
  // The interval may change when a run goes on, and the rows that it trains on may not.
  if (training.eval_every == 0 && data.eval.empty() && !data.eval_fraction && !config.continues) {
    data.eval_fraction = 0;
    resolved["data"]["eval_fraction"] = 0;
  }
  config.resolved = dump_json(resolved);
  return config;
}

}  // namespace finetune
