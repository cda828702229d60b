// Goes on with the run that the output folder holds, if it holds one.
#pragma once

#include <memory>

#include "checkpoint/checkpoint.hpp"
#include "run/inputs/identity.hpp"

namespace finetune {

// The config as parse_config gives it, with every unset key, and the hub's commits, taken from that run.
RunConfig load_config(std::string_view text, const fs::path& path, const std::vector<std::string>& overrides);
RunConfig read_config(const fs::path& path, const std::vector<std::string>& overrides);

struct StoredCheckpoint {
  fs::path folder;
  CheckpointRecord record;
};

// The newest whose record is whole, if any is. Quick and quiet.
std::optional<StoredCheckpoint> peek_newest_checkpoint(const fs::path& output);
// Refuses settings that would make it another run.
void check_settings(const StoredCheckpoint& checkpoint, const RunConfig& config);

// Null if there is none. Passes over damaged ones with a warning, but refuses if that leaves none, or if the model or
// the data have changed. Settles the corpus's number of steps, which may not be less than have been taken.
std::unique_ptr<CheckpointReader> open_newest_checkpoint(Job& job, const Inputs& inputs, Corpus& corpus);

// Whether the output holds this same run, finished, with its result. Refuses if it holds another that cannot become
// this one.
bool is_finished(const RunConfig& config);

// For --overwrite: deletes the run in the output folder, once the config and the data of the new one prove sound.
void clear_earlier_run(const fs::path& path, const std::vector<std::string>& overrides);

}  // namespace finetune
