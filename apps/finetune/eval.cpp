#include <cmath>
#include <nlohmann/json.hpp>

#include "commands.hpp"
#include "core/error.hpp"
#include "core/json.hpp"
#include "core/log.hpp"
#include "core/wording.hpp"
#include "data/store/reader.hpp"
#include "model/inference.hpp"
#include "train/micro_batches.hpp"

namespace finetune {
namespace {

// Enough to keep the GEMMs efficient.
constexpr int64_t kScoredAtOnce = 2048;

struct Score {
  double loss;
  int64_t tokens;

  Json json() const { return {{"loss", loss}, {"perplexity", std::exp(loss)}, {"tokens", tokens}}; }
  std::string line(const std::string& model) const {
    return fmt::format("{}: loss {:.4f}, perplexity {:.2f}, over {}\n", model, loss, std::exp(loss),
                       format_count(tokens, "token"));
  }
};

Score score(const ModelChoice& choice, const EvalOptions& options, Backend& device) {
  ChosenModel chosen(choice);
  ModelTokens tokens(chosen.tokenizer_source(), chosen.spec.vocab_size, chosen.spec.end_tokens);
  ReadOptions read = options.read;
  read.model_length = chosen.spec.trained_length;
  const bool is_set = read.sequence_length > 0;
  if (!is_set) read = read.for_survey();
  check_length(chosen.spec, read.sequence_length, "--sequence-length");
  const Rows rows = read_rows(options.data, read, tokens);
  if (!is_set) read.sequence_length = std::max(read.window_length, rows.counts().longest_example);

  const InferenceShape shape{.precision = choose_precision(options.device.precision, device.info()),
                             .scored_tokens = std::min(std::max(read.sequence_length, kScoredAtOnce), rows.tokens())};
  const auto model = InferenceModel::load(device, options.device.room_on(device), chosen, shape, read.sequence_length);
  const Sequences sequences(rows, order_of(rows.size(), std::nullopt), shape.scored_tokens);
  double sum = 0;
  for (int64_t index = 0; index < sequences.size(); ++index) {
    if (index > 0) log::progress(fmt::format("scoring {}%", 100 * index / sequences.size()));
    sum += model->loss_sum(split_batch(sequences.slice(index, 1), {}).front());
  }
  return {sum / static_cast<double>(rows.targets()), rows.targets()};
}

}  // namespace

int eval_command(const EvalOptions& options) {
  const std::unique_ptr<Backend> device = open_device(choose_devices(options.device.request).front());
  const Score own = score(options.choice, options, *device);
  Json json = own.json();
  std::string text = own.line(options.choice.adapter.empty() ? options.choice.model : options.choice.adapter);
  if (!options.baseline.empty()) {
    const Score baseline = score({options.baseline}, options, *device);
    json["baseline"] = baseline.json();
    text += baseline.line(options.baseline);
  }
  print(options.json ? dump_json(json) + "\n" : text);
  return 0;
}

}  // namespace finetune
