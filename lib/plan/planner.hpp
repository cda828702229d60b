// Chooses a layout by running the real step on the dry-run back end, so there is no formula to drift from the code.
#pragma once

#include "backend/dry_run.hpp"
#include "devices/team.hpp"
#include "train/trainer.hpp"

namespace finetune {

// What the user fixed. The planner chooses the rest.
struct MemoryConfig {
  std::optional<Shard> shard;
  std::optional<bool> offload;
  std::optional<int64_t> recomputed_blocks;  // may exceed the model's
  std::optional<int64_t> micro_batch_size;
  std::optional<int64_t> limit_bytes;
};

struct Plan {
  bool fits = false;
  Layout layout;
  MemoryUse device_use;      // of the arena, at its peak
  ArenaSizes arenas;         // of one rank
  int64_t device_bytes = 0;  // the arena and `fixed_bytes`
  int64_t host_bytes = 0;    // of all the ranks on a host
  double step_seconds = 0;   // estimated, for full rows
};

// What a rank allocates on its device outside the arena.
inline int64_t fixed_bytes(const DeviceInfo& device, int ranks) {
  return workspace_bytes(device) + exchange_bytes(ranks);
}

// Takes the first step of a `trainer` that works on `device`, with every row full, and returns its time.
double time_full_step(Trainer& trainer, const DryRunBackend& device, const Workload& workload, const Layout& layout,
                      int ranks);

// The most that a run may allocate on a device.
int64_t device_budget(const Hardware& hardware, const MemoryConfig& memory);

// The fastest layout that fits. If none does, the one that comes nearest.
Plan make_plan(const Workload& workload, const MemoryConfig& memory, const Hardware& hardware);

// The plan for the layout of an earlier run, if the config allows that layout and it still fits.
std::optional<Plan> repeat_plan(const Layout& layout, const Workload& workload, const MemoryConfig& memory,
                                const Hardware& hardware);

}  // namespace finetune
