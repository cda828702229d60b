// The options of scripts/virtual-gpu.sh, which arrive as environment variables.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "common/cards.hpp"

namespace virtual_gpu {

struct VisibleCard {
  const Card* card;
  int physical_index;
};

struct Settings {
  bool tracks_footprints() const { return slow_checks || !wrong.empty(); }

  std::vector<VisibleCard> cards;  // After CUDA_VISIBLE_DEVICES.
  bool execute = true;
  bool slow_checks = true;
  bool epilogues = true;
  std::string wrong;  // Part of the name of the kernels or GEMMs whose results are spoiled.
  std::string report_path;
  std::string counters_path;
  int driver_version = 0;          // As cudaDriverGetVersion gives it.
  int64_t failing_allocation = 0;  // Counted from 1; 0 for none.
  int64_t hanging_collective = 0;  // Likewise.
  size_t pinned_mib = 0;           // The most that a process may pin; 0 for no limit.
  bool peer_to_peer_hangs = false;
  int64_t peer_wait_seconds = 0;
};

// Read at the first CUDA call, as a driver reads its variables.
const Settings& settings();

}  // namespace virtual_gpu
