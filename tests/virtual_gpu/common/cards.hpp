// The cards that can be emulated.
#pragma once

#include <cstddef>
#include <string_view>

namespace virtual_gpu {

inline constexpr size_t kKiB = 1024;
inline constexpr size_t kMiB = 1024 * kKiB;

// Limits that all the cards share.
inline constexpr int kWarpSize = 32;
inline constexpr unsigned kMaxBlockThreads = 1024;
inline constexpr unsigned kMaxBlockDepth = 64;
inline constexpr unsigned kMaxGridWidth = 0x7fffffff;
inline constexpr unsigned kMaxGridHeightOrDepth = 65535;
inline constexpr size_t kDefaultSharedBytes = 48 * kKiB;

struct Card {
  std::string_view short_name;
  const char* name;
  int architecture;  // Compute capability times ten.
  size_t memory_mib;
  int multiprocessors;
  int threads_per_multiprocessor;
  size_t shared_kib_per_block;  // After opting in.
  size_t shared_kib_per_multiprocessor;
  size_t l2_kib;
  bool integrated = false;  // Says that its memory is the host's RAM.
};

const Card& card_named(std::string_view short_name);

}  // namespace virtual_gpu
