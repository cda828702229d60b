#include "run/inputs/run_data.hpp"

#include <algorithm>
#include <cmath>

#include "checkpoint/output_names.hpp"
#include "core/pipes.hpp"
#include "data/store/token_cache.hpp"
#include "run/config/defaults.hpp"

namespace finetune {
namespace {

// What else of the run may lie in a folder of data, besides the `paths` of its other part.
std::vector<fs::path> other_than_data(const RunConfig& config, std::vector<fs::path> paths) {
  paths.insert(paths.end(), {config.file, config.output});
  for (const char* name : kOutputNames) paths.push_back(config.output / name);
  for (const std::string& name : {config.model, config.lora ? config.lora->init : "", config.data.read.chat_template}) {
    if (name.starts_with('/')) paths.emplace_back(name);
  }
  return paths;
}

}  // namespace

DataFiles eval_files(const RunConfig& config) {
  std::vector<fs::path> train;
  train.reserve(config.data.train.size());
  for (const DataEntry& entry : config.data.train) train.emplace_back(entry.path);
  return {config.data.eval, {.not_data = other_than_data(config, train), .read = config.data.read}};
}

DataFiles train_files(const RunConfig& config, const DataFiles& eval) {
  return {config.data.train,
          {.for_training = true, .not_data = other_than_data(config, eval.paths), .read = config.data.read}};
}

std::vector<MixturePart> RunData::Part::mixture() const {
  const auto has_weight = [](const DataSource& source) { return source.entry.weight.has_value(); };
  std::vector<MixturePart> parts;
  if (std::ranges::none_of(files.sources, has_weight)) return parts;
  for (const DataSource& source : files.sources) {
    parts.push_back({source.entry.path, source.entry.weight.value_or(1), rows.notes().entries.at(parts.size()).rows});
  }
  return parts;
}

RowCounts RunData::Part::epoch_counts() const {
  RowCounts counts = rows.counts();
  const std::vector<MixturePart> parts = mixture();
  if (parts.empty()) return counts;
  const bool all_windows = counts.windows == counts.rows;
  const std::vector<int64_t> repeated = rows_in_epoch(parts);
  counts.rows = counts.tokens = 0;
  for (size_t index = 0; index < parts.size(); ++index) {
    const EntryCounts& entry = rows.notes().entries[index];
    const double repeats = static_cast<double>(repeated[index]) / static_cast<double>(entry.rows);
    counts.rows += repeated[index];
    counts.tokens += std::llround(repeats * static_cast<double>(entry.tokens));
  }
  if (all_windows) counts.windows = counts.rows;
  return counts;
}

void keep_piped_inputs(const RunConfig& config) {
  for (const auto* entries : {&config.data.train, &config.data.eval}) {
    for (const DataEntry& entry : *entries) keep_if_pipe(entry.path);
  }
  if (config.data.read.chat_template.starts_with('/')) keep_if_pipe(config.data.read.chat_template);
}

RunData::RunData(const RunConfig& config, StartingPoint& start)
    : spec_(start.spec),
      options_(config.data.read),
      tokens_(start.tokenizer_source(), spec_.vocab_size, spec_.end_tokens),
      eval_{eval_files(config)},
      train_{train_files(config, eval_.files)} {
  keep_piped_inputs(config);
  options_.threads = config.devices.threads;
  options_.model_length = spec_.trained_length;
}

int64_t RunData::survey_length(int64_t answer_tokens) {
  read_both(options_.for_survey());
  RowCounts counts = train_.rows.counts();
  counts.longest_example = std::max(counts.longest_example, eval_.rows.counts().longest_example) + answer_tokens;
  return suitable_length(counts, spec_);
}

void RunData::read(int64_t sequence_length) {
  options_.sequence_length = sequence_length;
  const auto serves = [&](const Part& part) {
    return part.files.paths.empty() || gives_same_rows(part.rows.counts(), *last_read_, options_);
  };
  if (!last_read_ || !serves(train_) || !serves(eval_)) read_both(options_);
}

void RunData::read_both(ReadOptions options) {
  last_read_ = options;
  train_.rows = read_rows(train_.files, options, tokens_);
  if (eval_.files.paths.empty()) return;
  // A model with no template of its own is scored under the one that it learns.
  if (options.chat_template.empty()) options.chat_template = train_.rows.notes().new_chat_template;
  eval_.rows = read_rows(eval_.files, options, tokens_);
}

}  // namespace finetune
