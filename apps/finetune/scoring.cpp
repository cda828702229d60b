#include "scoring.hpp"

#include <cmath>
#include <nlohmann/json.hpp>

#include "core/log.hpp"
#include "core/wording.hpp"
#include "model/inference.hpp"
#include "train/micro_batches.hpp"

namespace finetune {
namespace {

// Enough to keep the GEMMs efficient.
constexpr int64_t kScoredAtOnce = 2048;

ReadOptions reading_for(const ModelSpec& spec, ReadOptions read) {
  read.model_length = spec.trained_length;
  if (read.sequence_length <= 0) read = read.for_survey();
  check_length(spec, read.sequence_length, "--sequence-length");
  return read;
}

Rows rows_for(ChosenModel& chosen, const std::vector<std::string>& data, const ReadOptions& read) {
  ModelTokens tokens(chosen.tokenizer_source(), chosen.spec.vocab_size, chosen.spec.end_tokens);
  return read_rows(data, read, tokens);
}

}  // namespace

Json Score::json() const {
  Json all{{"loss", loss}, {"perplexity", std::exp(loss)}, {"tokens", tokens}};
  if (exact_match) all.update({{"exact_match", *exact_match}, {"rows", rows}});
  return all;
}

std::string Score::line(const std::string& model) const {
  const std::string answers =
      exact_match ? fmt::format("; exact match {:.1f}% of {}", 100 * *exact_match, format_count(rows, "row")) : "";
  return fmt::format("{}: loss {:.4f}, perplexity {:.2f}, over {}{}\n", model, loss, std::exp(loss),
                     format_count(tokens, "token"), answers);
}

ScoredRows::ScoredRows(ChosenModel& chosen, const ScoringOptions& options)
    : ScoredRows(chosen, options, reading_for(chosen.spec, options.read)) {}

ScoredRows::ScoredRows(ChosenModel& chosen, const ScoringOptions& options, const ReadOptions& read)
    : device_(options.device),
      rows_(rows_for(chosen, options.data, read)),
      length_(options.read.sequence_length > 0 ? read.sequence_length
                                               : std::max(read.window_length, rows_.counts().longest_example)) {}

Score ScoredRows::score(ChosenModel& chosen, Backend& device, WeightReader* weights) const {
  const InferenceShape shape{.precision = choose_precision(device_.precision, device.info()),
                             .scored_tokens = std::min(std::max(length_, kScoredAtOnce), rows_.tokens())};
  const auto model = InferenceModel::load(device, device_.room_on(device), chosen, shape, length_, weights);
  const Sequences sequences(rows_, order_of(rows_.size(), std::nullopt), shape.scored_tokens);
  double sum = 0;
  for (int64_t index = 0; index < sequences.size(); ++index) {
    if (index > 0) log::progress(fmt::format("scoring {}%", 100 * index / sequences.size()));
    sum += model->loss_sum(split_batch(sequences.slice(index, 1), {}).front().tokens);
  }
  return {sum / static_cast<double>(rows_.targets()), rows_.targets()};
}

}  // namespace finetune
