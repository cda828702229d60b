// Chooses a layout by running the real step on the dry-run back end, so there is no formula to drift from the code.
#pragma once

#include "backend/dry_run.hpp"
#include "devices/team.hpp"
#include "plan/footprint.hpp"

namespace finetune {

// What the user fixed. The planner chooses the rest.
struct MemoryConfig {
  std::optional<Shard> shard;
  std::optional<Offloaded> offload;          // all of each kind whose count is not 0, and nothing else
  std::optional<int64_t> recomputed_blocks;  // may exceed the model's
  std::optional<int64_t> micro_batch_size;
  std::optional<int64_t> feed_forward_tokens;
  std::optional<int64_t> limit_bytes;
};

struct Plan {
  bool fits = false;
  Layout layout;
  Footprint use;
  int64_t device_bytes = 0;  // the arena and `fixed_bytes`
  int64_t host_bytes = 0;    // of all the ranks on a host
  double step_seconds = 0;   // estimated, for full rows

  ArenaSizes arenas() const { return {use.device.total(), use.host.total()}; }
};

// What a rank allocates on its device outside the arena.
inline int64_t fixed_bytes(const DeviceInfo& device, int ranks) {
  return workspace_bytes(device) + exchange_bytes(ranks);
}

// The most that a run may allocate on a device.
int64_t device_budget(const Hardware& hardware, const MemoryConfig& memory);

// The fastest layout that fits. If none does, the one that comes nearest.
Plan make_plan(const Workload& workload, const MemoryConfig& memory, const Hardware& hardware);

// Whether that plan would fit. This is much quicker.
bool can_fit(const Workload& workload, const MemoryConfig& memory, const Hardware& hardware);

// A plan that sums in the same order as an earlier run's layout, if the config allows one and it fits.
std::optional<Plan> repeat_plan(const Layout& layout, const Workload& workload, const MemoryConfig& memory,
                                const Hardware& hardware);

}  // namespace finetune
