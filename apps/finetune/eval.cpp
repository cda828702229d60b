#include <nlohmann/json.hpp>

#include "core/error.hpp"
#include "scoring.hpp"

namespace finetune {
namespace {

// An adapter that cannot say where its base is gets that of the model beside it.
ModelChoice baseline_of(const EvalOptions& options) {
  ModelSource source(options.baseline);
  if (source.find("config.json") || !source.find("adapter_config.json")) return {options.baseline};
  try {
    return {Adapter(options.baseline).find_base(), options.baseline};
  } catch (const InputError&) {
    if (options.choice.model.empty()) throw;
    return {options.choice.model, options.baseline};
  }
}

Score score_of(const ModelChoice& choice, const EvalOptions& options, Backend& device) {
  const ScoringOptions& scoring = options.scoring;
  ChosenModel chosen(choice);
  const ScoredRows rows(chosen, scoring);
  if (!options.generate) return rows.score(chosen, device);

  ModelTokens tokens(chosen.tokenizer_source(), chosen.spec.vocab_size, chosen.spec.end_tokens);
  ReadOptions read = scoring.read;
  read.model_length = chosen.spec.trained_length;
  const Questions questions(scoring.data, read, tokens, std::nullopt);
  if (questions.longest_answer() == 0) {
    throw InputError("{}: has no answers for --generate to compare with; give chats, or prompts with completions",
                     scoring.data.front());
  }
  Score score = rows.score(chosen, device);
  score.exact_match =
      exact_match(questions, chosen, tokens.tokenizer(), scoring.device.answering(device, options.batch_size));
  score.rows = questions.size();
  return score;
}

}  // namespace

int eval_command(const EvalOptions& options) {
  const std::unique_ptr<Backend> device = open_device(choose_devices(options.scoring.device.request).front());
  const Score own = score_of(options.choice, options, *device);
  Json json = own.json();
  std::string text = own.line(options.choice.adapter.empty() ? options.choice.model : options.choice.adapter);
  if (!options.baseline.empty()) {
    const Score baseline = score_of(baseline_of(options), options, *device);
    json["baseline"] = baseline.json();
    text += baseline.line(options.baseline);
  }
  print(options.json ? dump_json(json) + "\n" : text);
  return 0;
}

}  // namespace finetune
