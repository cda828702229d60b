// Barriers, shuffles, votes and the other operations in which threads meet.
#include <algorithm>
#include <functional>

#include "ptx/block.hpp"
#include "ptx/decoder.hpp"

namespace virtual_gpu::ptx {
namespace {

const Lanes<Mask>& members_of(const Warp& warp, const Instruction& instruction) {
  return warp.lanes<Mask>(instruction.operands[instruction.operand_count - 1]);
}

void emit_collective(Decoder& decoder, Handler handler, const Registers& results, Registers sources, int variant = 0) {
  decoder.require_one_of({"sync"});
  sources.push_back(decoder.source(decoder.operand_count() - 1, kB32));
  Instruction& collective = decoder.emit(handler, results, sources);
  collective.flow = Flow::kWarpCollective;
  collective.variant = variant;
}

enum ShuffleMode : uint8_t { kUp, kDown, kButterfly, kIndexed };

template <ShuffleMode kMode>
void shuffle(Warp& warp, const Instruction& instruction, Mask active) {
  const Lanes<uint32_t>& offered = warp.lanes<uint32_t>(instruction.operands[2]);
  const Lanes<int32_t>& distances = warp.lanes<int32_t>(instruction.operands[3]);
  const Lanes<int32_t>& controls = warp.lanes<int32_t>(instruction.operands[4]);
  const Lanes<Mask>& members = members_of(warp, instruction);
  Lanes<int32_t> origins;
  Lanes<uint32_t> undefined;  // All ones, a NaN, where the origin takes no part.
  Mask in_range = 0;
  for (int lane = 0; lane < kWarpSize; ++lane) {
    const int b = distances[lane] & 31;
    const int segment = controls[lane] >> 8 & 31;
    const int bound = (lane & segment) | (controls[lane] & 31 & ~segment);
    int origin = (lane & segment) | (b & ~segment);
    if (kMode != kIndexed) origin = kMode == kUp ? lane - b : kMode == kDown ? lane + b : lane ^ b;
    const bool valid = kMode == kUp ? origin >= bound : origin <= bound;
    in_range |= (valid ? 1U : 0U) << lane;
    origins[lane] = valid ? origin : lane;
    undefined[lane] = ((active & members[lane]) >> origins[lane] & 1) - 1;
  }
  Lanes<uint32_t> values;
  for (int lane = 0; lane < kWarpSize; ++lane) values[lane] = offered[origins[lane]] | undefined[lane];
  warp.write(instruction.operands[0], values, active);
  warp.write_predicate(instruction.operands[1], in_range, active);
}

void decode_shfl(Decoder& decoder) {
  constexpr std::array<Handler, 4> kHandlers{shuffle<kUp>, shuffle<kDown>, shuffle<kButterfly>, shuffle<kIndexed>};
  decoder.require_one_of({"b32"});
  emit_collective(decoder, kHandlers[decoder.require_one_of({"up", "down", "bfly", "idx"})],
                  {decoder.result(kB32), decoder.second_result()},
                  {decoder.source(1, kB32), decoder.source(2, kB32), decoder.source(3, kB32)});
}

enum VoteMode : uint8_t { kAll, kAny, kUniform, kBallot };

void vote(Warp& warp, const Instruction& instruction, Mask active) {
  Lanes<Mask> ballots;
  Mask outcomes = 0;
  for (int lane = 0; lane < kWarpSize; ++lane) {
    const Mask voters = members_of(warp, instruction)[lane] & active;
    const Mask ayes = ballots[lane] = warp.predicate(instruction.operands[1]) & voters;
    const std::array<bool, 4> by_mode{ayes == voters, ayes != 0, ayes == 0 || ayes == voters};
    outcomes |= (by_mode[instruction.variant] ? 1U : 0U) << lane;
  }
  if (instruction.variant == kBallot) return warp.write(instruction.operands[0], ballots, active);
  warp.write_predicate(instruction.operands[0], outcomes, active);
}

void decode_vote(Decoder& decoder) {
  const int mode = decoder.require_one_of({"all", "any", "uni", "ballot"});
  emit_collective(decoder, vote, {decoder.result(decoder.take_type())}, {decoder.source(1, kPred)}, mode);
}

template <class T>
void match_any(Warp& warp, const Instruction& instruction, Mask active) {
  const Lanes<T>& values = warp.lanes<T>(instruction.operands[1]);
  Lanes<Mask> matches{};
  for_each_lane(active, [&](int lane) {
    for_each_lane(members_of(warp, instruction)[lane] & active,
                  [&](int other) { matches[lane] |= values[other] == values[lane] ? 1U << other : 0; });
  });
  warp.write(instruction.operands[0], matches, active);
}

void decode_match(Decoder& decoder) {
  decoder.require_one_of({"any"});
  const Type type = decoder.take_type();
  emit_collective(decoder, type.bits == 64 ? match_any<uint64_t> : match_any<uint32_t>, {decoder.result(kB32)},
                  {decoder.source(1, type)});
}

template <class T>
void reduce(Warp& warp, const Instruction& instruction, Mask active) {
  const Lanes<T>& values = warp.lanes<T>(instruction.operands[1]);
  Lanes<T> totals = values;
  for_each_lane(active, [&](int lane) {
    for_each_lane(members_of(warp, instruction)[lane] & active & ~(1U << lane), [&](int other) {
      const T a = totals[lane];
      const T b = values[other];
      totals[lane] = std::array<T, 6>{a + b, std::min(a, b), std::max(a, b), a & b, a | b, a ^ b}[instruction.variant];
    });
  });
  warp.write(instruction.operands[0], totals, active);
}

void decode_redux(Decoder& decoder) {
  const int operation = decoder.require_one_of({"add", "min", "max", "and", "or", "xor"});
  const bool is_signed = decoder.require_one_of({"s32", "u32", "b32"}) == 0;
  emit_collective(decoder, is_signed ? reduce<int32_t> : reduce<uint32_t>, {decoder.result(kB32)},
                  {decoder.source(1, kB32)}, operation);
}

enum BarrierReduction : uint8_t { kCount, kEvery, kSome };

// Runs once for the whole block, when all its threads have arrived.
void reduce_block(Warp& first, const Instruction& instruction, Mask /*active*/) {
  uint32_t ayes = 0;
  uint32_t threads = 0;
  for (const Warp& warp : first.block->warps()) {
    ayes += std::popcount(warp.predicate(instruction.operands[1]) & warp.threads);
    threads += std::popcount(warp.threads);
  }
  const bool outcome = instruction.variant == kEvery ? ayes == threads : ayes != 0;
  for (const Warp& warp : first.block->warps()) {
    const uint32_t value = instruction.variant == kCount ? ayes : outcome ? kAllLanes : 0;
    warp.lanes<uint32_t>(instruction.operands[0]).fill(value);
  }
}

void decode_barrier(Decoder& decoder) {
  if (decoder.take("warp")) {
    const Handler order_memory = [](Warp& warp, const Instruction&, Mask) { warp.block->synchronize_warp(warp); };
    return emit_collective(decoder, order_memory, {}, {});
  }
  decoder.take("cta");
  decoder.take("aligned");
  const bool reduces = decoder.require_one_of({"sync", "red"}) == 1;
  if (decoder.operand_count() != (reduces ? 3 : 1)) decoder.unsupported("a barrier for part of a block");
  if (!reduces) {
    decoder.emit(nullptr, {}, {}).flow = Flow::kBarrier;
    return;
  }
  Instruction& barrier = decoder.emit(reduce_block, {decoder.result(decoder.take_type())}, {decoder.source(2, kPred)});
  barrier.flow = Flow::kBarrier;
  barrier.variant = decoder.require_one_of({"popc", "and", "or"});
}

void read_active_mask(Warp& warp, const Instruction& instruction, Mask active) {
  Lanes<Mask> values;
  values.fill(active);
  warp.write(instruction.operands[0], values, active);
}

}  // namespace

void add_warp_opcodes(OpcodeTable& table) {
  table["bar"] = table["barrier"] = decode_barrier;
  table["shfl"] = decode_shfl;
  table["vote"] = decode_vote;
  table["match"] = decode_match;
  table["redux"] = decode_redux;
  table["activemask"] = [](Decoder& d) { d.emit_uniform(read_active_mask, d.take_type(), 0); };
  table["trap"] = [](Decoder& d) {
    d.emit([](Warp& warp, const Instruction& self, Mask active) { warp.fail(self, active, "trap"); }, {}, {});
  };
}

}  // namespace virtual_gpu::ptx
