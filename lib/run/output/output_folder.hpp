// The folder that a run writes, and its results. It never takes over files that are not its own.
#pragma once

#include "run/config/config.hpp"
#include "run/output/run_summary.hpp"

namespace finetune {

// Throws if the run may not write there. Changes nothing.
void check_output(const RunConfig& config);

// The same, and if the run reads anything that `clear_run` may delete.
void check_can_clear(const RunConfig& config);

// Whether the result folder has all that the run wrote there, with the weights unchanged.
bool has_whole_result(const RunConfig& config, const FinishedRun& run);

bool has_leftovers(const fs::path& output);

class OutputFolder {
 public:
  // Creates and locks the folder.
  explicit OutputFolder(const RunConfig& config);

  // Clears what a killed run was writing or deleting.
  void clear_leftovers() const;
  // Deletes the checkpoints and the result of the run that was here.
  void clear_run() const;
  // Makes the run unfinished. If it is to become longer than it was, its result is first kept under another name.
  void reopen(int64_t total_steps) const;
  // The result folder holds the one before until this is called.
  void install_result(const fs::path& draft, const fs::path& weights_file) const;
  void write_summary(const Json& summary) const;

 private:
  void keep_result(const FinishedRun& run) const;
  void remove_kept_result() const;

  fs::path path_;
  fs::path result_;
  File lock_;
};

}  // namespace finetune
