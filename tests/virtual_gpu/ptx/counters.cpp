#include "ptx/counters.hpp"

#include <algorithm>

namespace virtual_gpu::ptx {
namespace {

constexpr uint64_t kSectorBytes = 32;
constexpr uint32_t kBanks = 32;
constexpr uint32_t kBankBytes = 4;

}  // namespace

// An access is aligned to its size, so it lies in one sector.
void Counters::add_global_request(const Lanes<uint64_t>& addresses, const Lanes<uint32_t>& bytes, Mask active) {
  Lanes<uint64_t> sectors;
  Lanes<uint64_t> wanted{};  // A bit for each byte of the sector.
  int count = 0;
  for_each_lane(active, [&](int lane) {
    if (bytes[lane] == 0) return;
    sectors[count] = addresses[lane] / kSectorBytes;
    const auto index = std::find(sectors.begin(), sectors.begin() + count, sectors[count]) - sectors.begin();
    if (index == count) ++count;
    wanted[index] |= ((uint64_t{1} << bytes[lane]) - 1) << addresses[lane] % kSectorBytes;
  });
  global_sectors += count;
  for (const uint64_t bits : wanted) global_bytes += std::popcount(bits);
}

// A pass moves a word from each bank, so 8-byte accesses go by half-warps and 16-byte ones by quarters. Within such a
// group, lanes that want the same word share it, and each further word of one bank takes a replay.
void Counters::add_shared_request(const Lanes<uint64_t>& addresses, uint32_t bytes, Mask active) {
  const uint32_t unit_bytes = std::max(bytes, kBankBytes);
  const uint32_t group_lanes = kBanks * kBankBytes / unit_bytes;
  for (uint32_t first = 0; first < kWarpSize; first += group_lanes) {
    Lanes<uint64_t> units;
    Lanes<uint32_t> demand{};
    int count = 0;
    for_each_lane(active & kAllLanes >> (kWarpSize - group_lanes) << first, [&](int lane) {
      const uint64_t unit = addresses[lane] / unit_bytes;
      if (std::find(units.begin(), units.begin() + count, unit) != units.begin() + count) return;
      units[count++] = unit;
      ++demand[unit % group_lanes];
    });
    if (count == 0) continue;
    const uint32_t passes = *std::max_element(demand.begin(), demand.end());
    shared_accesses += passes;
    shared_replays += passes - 1;
  }
}

void Counters::add_request(const Instruction& instruction, const Lanes<uint64_t>& addresses, Mask active) {
  Mask global = 0;
  Mask shared = 0;
  for_each_lane(active, [&](int lane) {
    const Space space = instruction.space == Space::kGeneric ? space_of(addresses[lane]) : instruction.space;
    if (space == Space::kGlobal) global |= 1U << lane;
    if (space == Space::kShared) shared |= 1U << lane;
  });
  Lanes<uint32_t> bytes;
  bytes.fill(instruction.bytes);
  if (global != 0) add_global_request(addresses, bytes, global);
  if (shared != 0) add_shared_request(addresses, instruction.bytes, shared);
}

Counters& Counters::operator+=(const Counters& other) {
  launches += other.launches;
  instructions += other.instructions;
  tensor_core_flops += other.tensor_core_flops;
  global_bytes += other.global_bytes;
  global_sectors += other.global_sectors;
  shared_accesses += other.shared_accesses;
  shared_replays += other.shared_replays;
  return *this;
}

}  // namespace virtual_gpu::ptx
