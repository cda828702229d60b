#include "run/inputs/run_data.hpp"

#include "checkpoint/output_names.hpp"
#include "core/pipes.hpp"
#include "data/store/token_cache.hpp"
#include "run/config/defaults.hpp"

namespace finetune {
namespace {

// What else of the run may lie in a folder of data.
template <class Paths>
std::vector<fs::path> other_than_data(const RunConfig& config, const Paths& other_part) {
  std::vector<fs::path> paths(other_part.begin(), other_part.end());
  paths.insert(paths.end(), {config.file, config.output});
  for (const char* name : kOutputNames) paths.push_back(config.output / name);
  for (const std::string& name : {config.model, config.lora ? config.lora->init : "", config.data.read.chat_template}) {
    if (name.starts_with('/')) paths.emplace_back(name);
  }
  return paths;
}

}  // namespace

DataFiles eval_files(const RunConfig& config) {
  return DataFiles(config.data.eval, other_than_data(config, config.data.train));
}

DataFiles train_files(const RunConfig& config, const DataFiles& eval) {
  return DataFiles(config.data.train, other_than_data(config, eval.paths));
}

void keep_piped_inputs(const RunConfig& config) {
  for (const auto* patterns : {&config.data.train, &config.data.eval}) {
    for (const std::string& pattern : *patterns) keep_if_pipe(pattern);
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

int64_t RunData::survey_length() {
  read_both(options_.for_survey());
  RowCounts counts = train_.rows.counts();
  counts.longest_example = std::max(counts.longest_example, eval_.rows.counts().longest_example);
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
