// The memory that a layout takes, measured by running the real `Trainer` on the dry-run back end.
//
// The arena is a stack, so its peak is the state that the trainer takes when it is built plus the most that a pass
// takes on top. Each depends on only part of a layout and is measured once, which lets the planner try thousands.
#pragma once

#include <map>

#include "train/trainer.hpp"

namespace finetune {

// Of one rank's arenas, at their peaks.
struct Footprint {
  MemoryUse device;
  MemoryUse host;
};

class Footprints {
 public:
  // The arguments must outlive this.
  Footprints(const Workload& workload, const DeviceInfo& device, int ranks)
      : workload_(workload), device_(device), ranks_(ranks) {}

  Footprint of(const Layout& layout);

 private:
  Footprint measure(const Layout& layout, bool with_passes) const;

  const Workload& workload_;
  const DeviceInfo& device_;
  int ranks_;
  std::map<std::array<int64_t, 5>, Footprint> states_;
  std::map<std::array<int64_t, 6>, Footprint> passes_;
};

}  // namespace finetune
