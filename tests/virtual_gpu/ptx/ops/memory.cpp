// Loads, stores, atomics and asynchronous copies.
#include <algorithm>
#include <atomic>
#include <functional>

#include "ptx/block.hpp"
#include "ptx/decoder.hpp"
#include "ptx/lanewise.hpp"

namespace virtual_gpu::ptx {
namespace {

Space take_space(Decoder& decoder) {
  if (decoder.take("global") || decoder.take("const")) return Space::kGlobal;
  if (decoder.take("shared") || decoder.take("shared::cta")) return Space::kShared;
  if (decoder.take("local")) return Space::kLocal;
  return decoder.take_one_of({"param", "param::entry", "param::func"}) >= 0 ? Space::kParameter : Space::kGeneric;
}

// With no caches and one warp at a time, these change nothing.
void take_ordering_and_cache_hints(Decoder& decoder) {
  decoder.take_one_of({"weak", "volatile", "relaxed", "acquire", "release", "acq_rel", "sc"});
  decoder.take_one_of({"cta", "gpu", "sys", "gl"});
  decoder.take_one_of({"ca", "cg", "cs", "lu", "cv", "wb", "wt"});
  decoder.take_one_of({"L1::evict_normal", "L1::evict_first", "L1::evict_last", "L1::no_allocate"});
  decoder.take_one_of({"L2::64B", "L2::128B", "L2::256B"});
}

size_t take_vector_length(Decoder& decoder) { return size_t{1} << (decoder.take_one_of({"v2", "v4", "v8"}) + 1); }

template <class T>
T read_at(const std::byte* pointer) {
  T value;
  std::memcpy(&value, pointer, sizeof value);
  return value;
}

template <class T>
void load(Warp& warp, const Instruction& instruction, Mask active) {
  const Lanes<std::byte*> pointers = warp.locate(instruction, Access::kRead, active);
  for (size_t i = 0; i < instruction.result_count; ++i) {
    Lanes<Stored<T>> values;
    // NOLINTNEXTLINE(bugprone-signed-char-misuse): signed loads are meant to be sign-extended.
    for (int lane = 0; lane < kWarpSize; ++lane) values[lane] = read_at<T>(pointers[lane] + i * sizeof(T));
    warp.write(instruction.operands[i], values, active);
  }
}

// A kernel parameter read by name is the same in every lane and was placed by the decoder itself.
template <class T>
void load_parameter(Warp& warp, const Instruction& instruction, Mask active) {
  const uint64_t offset =
      warp.lanes<uint64_t>(instruction.operands[instruction.result_count])[0] + instruction.immediate;
  for (size_t i = 0; i < instruction.result_count; ++i) {
    Lanes<Stored<T>> values;
    values.fill(read_at<T>(warp.block->parameters() + offset + i * sizeof(T)));
    warp.write(instruction.operands[i], values, active);
  }
}

template <class T>
void store(Warp& warp, const Instruction& instruction, Mask active) {
  const Lanes<std::byte*> pointers = warp.locate(instruction, Access::kWrite, active);
  for (size_t i = 0; i + 1 < instruction.operand_count; ++i) {
    const Lanes<Stored<T>>& values = warp.lanes<Stored<T>>(instruction.operands[1 + i]);
    const auto store_lane = [&](int lane) {
      const auto value = static_cast<T>(values[lane]);
      std::memcpy(pointers[lane] + i * sizeof(T), &value, sizeof value);
    };
    if (active == kAllLanes) {
      for (int lane = 0; lane < kWarpSize; ++lane) store_lane(lane);
    } else {
      for_each_lane(active, store_lane);
    }
  }
}

template <class Make>
Handler for_element(Type type, Make make) {
  if (type.bits == 8) return type.is_signed() ? make(int8_t{}) : make(uint8_t{});
  if (type.bits == 16) return type.is_signed() ? make(int16_t{}) : make(uint16_t{});
  return for_word(type, make);
}

void decode_ld(Decoder& decoder) {
  take_ordering_and_cache_hints(decoder);
  decoder.take("nc");
  const Type type = decoder.take_type();
  const size_t length = take_vector_length(decoder);
  const Operand& address = decoder.operand(1);
  Instruction& access =
      decoder.emit_access(for_element(type, []<class T>(T) -> Handler { return load<T>; }), take_space(decoder),
                          address, length * type.bits / 8, decoder.results(type, length), {});
  if (access.space == Space::kParameter && !address.text.starts_with('%')) {
    access.run = for_element(type, []<class T>(T) -> Handler { return load_parameter<T>; });
  }
}

void decode_st(Decoder& decoder) {
  take_ordering_and_cache_hints(decoder);
  const Type type = decoder.take_type();
  const size_t length = take_vector_length(decoder);
  decoder.emit_access(for_element(type, []<class T>(T) -> Handler { return store<std::make_unsigned_t<T>>; }),
                      take_space(decoder), decoder.operand(0), length * type.bits / 8, {},
                      decoder.sources(1, type, length));
}

void decode_cvta(Decoder& decoder) {
  const bool from_generic = decoder.take("to");
  const uint64_t window = window_of(take_space(decoder));
  decoder.require_one_of({"u64"});
  decoder.emit(uniform<uint64_t, 2>(std::plus{}), {decoder.result(kB64)},
               {decoder.source(1, kB64), decoder.constant(from_generic ? -window : window, kB64)});
}

// Operands: the old value, the address, and two arguments.
template <class T, class Update>
Handler atomic(Update /*stateless*/) {
  return [](Warp& warp, const Instruction& instruction, Mask active) {
    const Lanes<std::byte*> pointers = warp.locate(instruction, Access::kAtomic, active);
    Lanes<Stored<T>> olds{};
    for_each_lane(active, [&](int lane) {
      const auto b = static_cast<T>(warp.lanes<Stored<T>>(instruction.operands[2])[lane]);
      const auto c = static_cast<T>(warp.lanes<Stored<T>>(instruction.operands[3])[lane]);
      const std::atomic_ref<T> target(*reinterpret_cast<T*>(pointers[lane]));
      T old = target.load();
      while (!target.compare_exchange_weak(old, static_cast<T>(Update{}(old, b, c)))) continue;
      olds[lane] = old;
    });
    warp.write(instruction.operands[0], olds, active);
  };
}

template <class T>
Handler take_atomic(Decoder& decoder) {
  if (decoder.take("add")) return atomic<T>([](T old, T b, T) { return old + b; });
  if constexpr (std::is_integral_v<T>) {
    if (decoder.take("min")) return atomic<T>([](T old, T b, T) { return std::min(old, b); });
    if (decoder.take("max")) return atomic<T>([](T old, T b, T) { return std::max(old, b); });
  }
  if constexpr (std::is_unsigned_v<T>) {
    if (decoder.take("and")) return atomic<T>([](T old, T b, T) { return old & b; });
    if (decoder.take("or")) return atomic<T>([](T old, T b, T) { return old | b; });
    if (decoder.take("xor")) return atomic<T>([](T old, T b, T) { return old ^ b; });
    if (decoder.take("exch")) return atomic<T>([](T, T b, T) { return b; });
    if (decoder.take("cas")) return atomic<T>([](T old, T b, T c) { return old == b ? c : old; });
    if (decoder.take("inc")) return atomic<T>([](T old, T b, T) { return old >= b ? 0 : old + 1; });
    if (decoder.take("dec")) return atomic<T>([](T old, T b, T) { return old == 0 || old > b ? b : old - 1; });
  }
  decoder.unsupported();
}

void decode_atomic(Decoder& decoder) {
  take_ordering_and_cache_hints(decoder);
  const Type type = decoder.take_type();
  if (type.bits < 32 || type.is_half_width_float()) decoder.unsupported();
  Handler handler = nullptr;
  if (!type.is_integer()) {
    handler = type == kF32 ? take_atomic<float>(decoder) : take_atomic<double>(decoder);
  } else if (type.is_signed()) {
    handler = type.bits == 32 ? take_atomic<int32_t>(decoder) : take_atomic<int64_t>(decoder);
  } else {
    handler = type.bits == 32 ? take_atomic<uint32_t>(decoder) : take_atomic<uint64_t>(decoder);
  }
  const size_t address_at = decoder.statement().name == "atom" ? 1 : 0;
  decoder.emit_access(handler, take_space(decoder), decoder.operand(address_at), type.bits / 8,
                      {address_at == 1 ? decoder.result(type) : decoder.temporary(type)},
                      {decoder.source(address_at + 1, type), decoder.source(decoder.operand_count() - 1, type)});
}

// cp.async is two instructions: one reads global memory, and one notes where the bytes are to go. They arrive only
// at the wait, and the destination holds NaN until then, so a wrong wait gives a wrong answer.
void fetch_async(Warp& warp, const Instruction& instruction, Mask active) {
  const Lanes<uint32_t>& sizes = warp.lanes<uint32_t>(instruction.operands[1]);
  const Lanes<uint64_t> addresses = warp.addresses_of(instruction);
  for_each_lane(active, [&](int lane) {
    Warp::AsyncCopy copy{lane, warp.committed_groups[lane], 0, instruction.bytes, {}};
    if (sizes[lane] > instruction.bytes) warp.fail(instruction, 1U << lane, "cp.async reads more than it copies");
    if (sizes[lane] != 0) {
      Instruction partial = instruction;
      partial.used_bytes = (1U << sizes[lane]) - 1;
      Lanes<uint64_t> own = addresses;
      const auto pointers = warp.block->locate(warp, partial, Space::kGlobal, own, Access::kRead, 1U << lane);
      std::memcpy(copy.data.data(), pointers[lane], sizes[lane]);
    }
    warp.async_copies.push_back(copy);
  });
  if (Counters* counters = warp.block->counters()) counters->add_global_request(addresses, sizes, active);
}

void address_async(Warp& warp, const Instruction& instruction, Mask active) {
  const Lanes<std::byte*> pointers = warp.locate(instruction, Access::kWrite, active);
  auto copy = warp.async_copies.end() - std::popcount(active);
  for_each_lane(active, [&](int lane) {
    const Register base = instruction.operands[0];
    const uint64_t address =
        instruction.wide_address ? warp.lanes<uint64_t>(base)[lane] : warp.lanes<uint32_t>(base)[lane];
    (copy++)->shared_offset = static_cast<uint32_t>(address + instruction.immediate);
    std::fill_n(pointers[lane], instruction.bytes, kFreshByte);
  });
}

void commit_async(Warp& warp, const Instruction& /*instruction*/, Mask active) {
  for_each_lane(active, [&](int lane) { ++warp.committed_groups[lane]; });
}

void wait_async(Warp& warp, const Instruction& instruction, Mask active) {
  const uint32_t groups_left_pending = warp.lanes<uint32_t>(instruction.operands[0])[0];
  std::erase_if(warp.async_copies, [&](const Warp::AsyncCopy& copy) {
    if (!has_lane(active, copy.lane) || copy.group + groups_left_pending >= warp.committed_groups[copy.lane])
      return false;
    Instruction arrival = instruction;
    arrival.bytes = copy.bytes;
    arrival.used_bytes = (1U << copy.bytes) - 1;
    Lanes<uint64_t> offsets;
    offsets.fill(copy.shared_offset);
    const auto pointers = warp.block->locate(warp, arrival, Space::kShared, offsets, Access::kWrite, 1U << copy.lane);
    std::memcpy(pointers[copy.lane], copy.data.data(), copy.bytes);
    return true;
  });
}

void decode_cp(Decoder& decoder) {
  decoder.require_one_of({"async"});
  if (decoder.take("commit_group")) {
    decoder.emit(commit_async, {}, {});
  } else if (decoder.take("wait_group")) {
    decoder.emit(wait_async, {}, {decoder.source(0, kB32)});
  } else if (decoder.take("wait_all")) {
    decoder.emit(commit_async, {}, {});
    decoder.emit(wait_async, {}, {decoder.constant(0, kB32)});
  } else {
    take_ordering_and_cache_hints(decoder);
    decoder.require_one_of({"shared", "shared::cta"});
    decoder.require_one_of({"global"});
    const size_t last = decoder.operand_count() - 1;
    if (last > 3 || decoder.operand(last).text.starts_with("%p")) decoder.unsupported();
    const size_t bytes = literal_bits(decoder.operand(2), kB32);
    decoder.emit_access(fetch_async, Space::kGlobal, decoder.operand(1), bytes, {}, {decoder.source(last, kB32)});
    decoder.emit_access(address_async, Space::kShared, decoder.operand(0), bytes, {}, {});
  }
}

void decode_fence(Decoder& decoder) {
  take_ordering_and_cache_hints(decoder);
  decoder.emit([](Warp&, const Instruction&, Mask) { std::atomic_thread_fence(std::memory_order_seq_cst); }, {}, {});
}

}  // namespace

void add_memory_opcodes(OpcodeTable& table) {
  table["ld"] = table["ldu"] = decode_ld;
  table["st"] = decode_st;
  table["cvta"] = decode_cvta;
  table["atom"] = table["red"] = decode_atomic;
  table["cp"] = decode_cp;
  table["membar"] = table["fence"] = decode_fence;
}

}  // namespace virtual_gpu::ptx
