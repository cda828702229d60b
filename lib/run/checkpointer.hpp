// When checkpoints are written and when old ones go. Every rank has one and makes the same calls.
#pragma once

#include <chrono>

#include "checkpoint/checkpoint.hpp"
#include "checkpoint/checkpoint_folder.hpp"
#include "run/training_loop.hpp"

namespace finetune {

class Checkpointer {
 public:
  // `contents` is for the ranks that write files. `resumed` may be null.
  Checkpointer(const Job& job, Team& team, std::optional<FolderContents> contents, int64_t checkpoint_bytes,
               int64_t started, const CheckpointRecord* resumed);

  // What this rank would have the run do now, by its clock and by the signals that it got.
  StopRequest request();
  bool is_due(int64_t step, int64_t total_steps) const;

  // Does nothing if that step is saved already.
  void save(Trainer& trainer, CheckpointRecord record, std::span<const StepMetrics> steps);
  // Removes the checkpoints that are too many. Call it once the newest is known to be good.
  void prune();
  // The checkpoint of this step is not pruned, until another is named.
  void protect(int64_t step) { best_ = step; }
  // Call when the weights of `step` turn out to give no finite loss.
  void disown(int64_t step);

  // The checkpoint that the same command would go on from.
  std::optional<fs::path> newest() const;
  int64_t newest_step() const { return newest_; }

 private:
  using Clock = std::chrono::steady_clock;

  const Job& job_;
  Team& team_;
  CheckpointFolder folder_;
  std::optional<FolderContents> contents_;
  int64_t checkpoint_bytes_;
  int64_t started_;
  int64_t newest_;
  std::optional<int64_t> before_newest_;  // while the newest is this process's own and unproven
  double save_seconds_;                   // 0 until a save has been timed
  int64_t best_ = 0;
  bool pruned_ = false;
  Clock::time_point last_save_ = Clock::now();
};

}  // namespace finetune
