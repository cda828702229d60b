#include "run/resume.hpp"

#include "chat/chat_template.hpp"
#include "checkpoint/checkpoint_folder.hpp"
#include "core/log.hpp"
#include "core/wording.hpp"
#include "data/readers/text_file.hpp"
#include "run/output/output_folder.hpp"

namespace finetune {
namespace {

[[noreturn]] void refuse_change(const RunConfig& config, const fs::path& checkpoint, const std::string& change) {
  throw InputError(
      "{}: cannot resume, because {}; undo that, choose another output, or give --overwrite. To start a new run from "
      "these weights, "
      "also set {} to this folder",
      checkpoint.string(), change, config.lora ? "lora.init" : "model");
}

[[noreturn]] void refuse_finished(const RunConfig& config, const std::string& cause) {
  throw InputError("{}: holds a finished run, {}; choose another output, or give --overwrite to delete it",
                   config.output.string(), cause);
}

std::optional<RunIdentity> stored_identity(const fs::path& output) {
  if (auto finished = read_summary(output)) return std::move(finished->identity);
  if (auto checkpoint = peek_newest_checkpoint(output)) return std::move(checkpoint->record.identity);
  return std::nullopt;
}

// A branch may have moved since the run started.
void pin_to_commit(std::string& name, const char* key, const RunIdentity& stored, const RunConfig& config) {
  if (!stored.inputs.commits.contains(key) || !has_same_values(stored.config, config.resolved, {key})) return;
  name = fmt::format("{}@{}", ModelSource(name).repository(), stored.inputs.commits.at(key));
}

// The inputs of a finished run may well have been cleared away. Those that are left must be the same.
bool fits_what_is_left(const RunConfig& config, const RunIdentity& then) {
  if (!has_same_values(then.config, config.resolved,
                       {"model", "lora.init", "data.train", "data.eval", "data.encoding", "data.text_field",
                        "data.columns", "data.chat_template", "training.steps", "training.epochs"})) {
    return false;
  }
  try {
    const DataFiles eval = eval_files(config);
    return !changed_file(then.inputs.files, data_files_of(train_files(config, eval), eval));
  } catch (const InputError&) {
    return true;
  }
}

// How many steps the config asks of the finished run.
int64_t steps_wanted(const RunConfig& config, const FinishedRun& run) {
  if (const auto change = changed_setting(run.identity.config, config.resolved))
    refuse_finished(config, "and " + *change);
  RunIdentity now{config.resolved};
  int64_t steps = 0;
  try {
    set_template_time(run.started);
    Job job(config);
    const Corpus corpus(job);
    InitialWeights initial = job.initial_weights();
    now.inputs = describe_inputs(job, corpus, initial);
    steps = corpus.total_steps();
  } catch (const InputError& error) {
    if (!fits_what_is_left(config, run.identity)) throw;
    log::info("The inputs cannot all be read, so they are not compared: {}", error.what());
    return run.steps;
  }
  if (const auto change = changed_input(run.identity, now)) refuse_finished(config, "and " + *change);
  if (!has_same_length(run.identity.config, config.resolved)) return steps;
  if (const auto note = corrected_rows(run.identity.inputs, now.inputs)) {
    log::warning("{}. The result was trained on the old rows; to train on these, choose another output", *note);
  }
  return run.steps;
}

}  // namespace

RunConfig load_config(std::string_view text, const fs::path& path, const std::vector<std::string>& overrides) {
  RunConfig config = parse_config(text, path, overrides);
  const std::optional<RunIdentity> stored = stored_identity(config.output);
  if (!stored) return config;
  config = parse_config(text, path, overrides, stored->config);
  pin_to_commit(config.model, "model", *stored, config);
  if (config.lora) pin_to_commit(config.lora->init, "lora.init", *stored, config);
  for (auto* entries : {&config.data.train, &config.data.eval}) {
    for (DataEntry& entry : *entries) {
      if (stored->inputs.commits.contains(entry.path)) entry.commit = stored->inputs.commits.at(entry.path);
    }
  }
  return config;
}

RunConfig read_config(const fs::path& path, const std::vector<std::string>& overrides) {
  return load_config(read_text_file(path), path, overrides);
}

std::optional<StoredCheckpoint> peek_newest_checkpoint(const fs::path& output) {
  const CheckpointFolder folder(output);
  for (const int64_t step : folder.steps()) {
    try {
      return StoredCheckpoint{folder.path_of(step), read_record(folder.path_of(step))};
    } catch (const Damaged&) {
      continue;
    }
  }
  return std::nullopt;
}

void check_settings(const StoredCheckpoint& checkpoint, const RunConfig& config) {
  if (const auto change = changed_setting(without_reward_commands(checkpoint.record.identity.config),
                                          without_reward_commands(config.resolved))) {
    refuse_change(config, checkpoint.folder, *change);
  }
}

std::unique_ptr<CheckpointReader> open_newest_checkpoint(Job& job, const Inputs& inputs, Corpus& corpus) {
  const RunConfig& config = job.config;
  const CheckpointFolder folder(config.output);
  std::string damage;
  for (const int64_t step : folder.steps()) {
    const fs::path path = folder.path_of(step);
    if (!damage.empty()) log::warning("{}. Falling back to {}", damage, path.filename().string());
    try {
      const CheckpointRecord record = read_record(path);
      check_settings({path, record}, config);
      if (const auto change = changed_input(record.identity, {config.resolved, inputs}))
        refuse_change(config, path, *change);
      if (record.loop.step != step) refuse_change(config, path, "the folder was renamed");
      const bool same_length = has_same_length(record.identity.config, config.resolved);
      if (!same_length && corpus.total_steps() < step) {
        throw InputError(
            "{}: the run has taken {}, and training.steps or training.epochs now gives {}; give {} or more",
            path.string(), format_count(step, "step"), format_count(corpus.total_steps()), step);
      }
      log::progress(fmt::format("checking {}", path.filename().string()));
      auto reader = std::make_unique<CheckpointReader>(path, job.model, config.optimizer.rule.kind, job.base_weights(),
                                                       config.seed);
      if (same_length) corpus.set_total_steps(record.total_steps);
      if (const auto note = corrected_rows(record.identity.inputs, inputs)) {
        log::warning("{}. The run goes on with the corrected rows", *note);
      }
      return reader;
    } catch (const Damaged& error) {
      damage = error.what();
    }
  }
  if (damage.empty()) return nullptr;
  throw InputError("{}. There is no earlier checkpoint; to start again from step 1, delete {}", damage,
                   folder.path().string());
}

void clear_earlier_run(const fs::path& path, const std::vector<std::string>& overrides) {
  const RunConfig config = parse_config(read_text_file(path), path, overrides);
  check_can_clear(config);
  if (!stored_identity(config.output) && CheckpointFolder(config.output).steps().empty()) return;
  Job job(config);
  require_targets(job.data().train().files, job.data().train().rows);
  OutputFolder(config).clear_run();
  log::info("Deleted the earlier run in {}", config.output.string());
}

bool is_finished(const RunConfig& config) {
  check_output(config);
  const std::optional<FinishedRun> run = read_summary(config.output);
  if (!run) return false;
  const int64_t steps = steps_wanted(config, *run);
  if (steps < run->steps) {
    refuse_finished(config, fmt::format("of {}, and training.steps or training.epochs now gives fewer",
                                        format_count(run->steps, "step")));
  }
  if (steps == run->steps && has_whole_result(config, *run)) {
    if (has_leftovers(config.output)) OutputFolder(config).clear_leftovers();
    return true;
  }
  const std::string result = config.result_folder().string();
  if (CheckpointFolder(config.output).steps().empty()) {
    refuse_finished(config, steps > run->steps ? "with no checkpoint to take more steps from"
                                               : fmt::format("but {} is not whole and no checkpoint is left", result));
  }
  if (steps == run->steps) log::info("{} is not whole, so it is written again from the checkpoint", result);
  return false;
}

}  // namespace finetune
