// The most that a run's output folder holds at once.
#pragma once

#include "run/inputs/job.hpp"

namespace finetune {

struct DiskNeeds {
  int64_t result_bytes = 0;
  int64_t checkpoint_bytes = 0;  // of one
  int64_t keep = 0;              // 0 when there are no checkpoints
  int64_t most_saves = 0;        // that the run could make

  // A checkpoint repeats the small files of the result. `steps` may be unknown.
  static DiskNeeds of(const Job& job, DType precision, int64_t result_bytes, int64_t untrained_bytes,
                      std::optional<int64_t> steps);

  int64_t total() const;
  // For a run that has only `room` bytes: what it needs, and the settings that need less.
  std::string explain(const RunConfig& config, int64_t room) const;
};

}  // namespace finetune
