// Applies the update to a group, wherever its state lives.
//
// Whatever is in host RAM passes through the device in chunks: one is uploaded and updated while the one before goes
// back. The same kernel does the arithmetic either way, so offload does not change a bit. All of that runs beside the
// compute stream, whose next forward pass waits only for the group that it is about to read.
#pragma once

#include "train/group_state.hpp"

namespace finetune {

class Optimizer {
 public:
  Optimizer(const Rank& rank, const std::vector<GroupState>& groups);

  // Call once the compute stream has the final gradients, and before the step's updates.
  void begin_step();
  // Also zeroes a gradient that the model adds to in place, and records the group's `updated` event.
  void update(const GroupState& group, OptimizerStep step);

 private:
  // The gradient, the working copy, and then the fields; any but the first may be absent.
  using Vectors = std::array<HeldVector, 2 + kFields.size()>;

  struct Stage {
    Vectors memory;
    std::unique_ptr<Event> updated;
    std::unique_ptr<Event> free;
  };

  static Vectors vectors_of(const GroupState& group, int64_t first, int64_t count);
  static bool streams(const GroupState& group);
  void apply(const Vectors& vectors, OptimizerStep step, int64_t first);
  void update_chunk(const GroupState& group, const OptimizerStep& step, int64_t first, int64_t count);

  Backend& device_;
  int64_t chunk_ = 0;
  std::vector<Stage> stages_;
  size_t turn_ = 0;
  std::unique_ptr<Event> gradients_final_;
};

}  // namespace finetune
