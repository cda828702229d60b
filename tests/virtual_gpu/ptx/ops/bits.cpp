// Moves, logic, shifts and bit fields.
#include <algorithm>
#include <functional>

#include "ptx/decoder.hpp"
#include "ptx/lanewise.hpp"

namespace virtual_gpu::ptx {
namespace {

template <class T>
constexpr uint32_t kWidth = sizeof(T) * 8;

template <int kCount, class Operation>
void decode_logic(Decoder& decoder, Type type, Operation /*stateless*/) {
  if (type == kPred) {
    const Register a = decoder.source(1, type);
    if constexpr (kCount == 1) {
      decoder.emit(maskwise([](Mask value, Mask) { return Operation{}(value); }), {decoder.result(type)}, {a, a});
    } else {
      decoder.emit(maskwise(Operation{}), {decoder.result(type)}, {a, decoder.source(2, type)});
    }
    return;
  }
  decoder.emit_uniform(for_word(type, []<class T>(T) { return uniform<T, kCount>(Operation{}); }), type, kCount);
}

template <class Whole>
void pack(Warp& warp, const Instruction& instruction, Mask active) {
  const int parts = instruction.operand_count - 1;
  const uint32_t width = kWidth<Whole> / parts;
  const auto part_mask = static_cast<uint32_t>((uint64_t{1} << width) - 1);
  Lanes<Whole> values{};
  for (int part = 0; part < parts; ++part) {
    const Lanes<uint32_t>& source = warp.lanes<uint32_t>(instruction.operands[1 + part]);
    for (int lane = 0; lane < kWarpSize; ++lane) values[lane] |= Whole{source[lane] & part_mask} << part * width;
  }
  warp.write(instruction.operands[0], values, active);
}

template <class Whole>
void unpack(Warp& warp, const Instruction& instruction, Mask active) {
  const int parts = instruction.result_count;
  const Lanes<Whole> whole = warp.lanes<Whole>(instruction.operands[parts]);
  for (int part = 0; part < parts; ++part) {
    const uint32_t shift = part * kWidth<Whole> / parts;
    Lanes<uint32_t> values;
    for (int lane = 0; lane < kWarpSize; ++lane) values[lane] = static_cast<uint32_t>(whole[lane] >> shift);
    warp.write(instruction.operands[part], values, active);
  }
}

void decode_mov(Decoder& decoder) {
  const Type type = decoder.take_type();
  const size_t unpacked = decoder.operand(0).items.size();
  const size_t packed = decoder.operand(1).items.size();
  if (unpacked + packed == 0) return decode_logic<1>(decoder, type, std::identity{});
  if (unpacked + packed < 2 || type.bits < 32) decoder.unsupported();
  if (packed != 0) {
    decoder.emit(type.bits == 64 ? pack<uint64_t> : pack<uint32_t>, {decoder.result(type)},
                 decoder.sources(1, kB32, packed));
  } else {
    decoder.emit(type.bits == 64 ? unpack<uint64_t> : unpack<uint32_t>, decoder.results(kB32, unpacked),
                 {decoder.source(1, type)});
  }
}

// For a value of the instruction's type followed by 32-bit operands.
void emit_with_counts(Decoder& decoder, Handler handler, Type result, Type type, size_t values) {
  Registers sources;
  for (size_t i = 1; i < decoder.operand_count(); ++i) sources.push_back(decoder.source(i, i <= values ? type : kB32));
  decoder.emit(handler, {decoder.result(result)}, sources);
}

void decode_shl(Decoder& decoder) {
  const Type type = decoder.take_type();
  const Handler handler = for_word(type, []<class T>(T) {
    return lanewise<T, T, uint32_t>([](T a, uint32_t count) { return count < kWidth<T> ? a << count : 0; });
  });
  emit_with_counts(decoder, handler, type, type, 1);
}

void decode_shr(Decoder& decoder) {
  const Type type = decoder.take_type();
  const Handler handler = for_integer(type, []<class T>(T) {
    return lanewise<T, T, uint32_t>([](T a, uint32_t count) {
      const T shifted = a >> (count < kWidth<T> ? count : kWidth<T> - 1);
      return std::is_signed_v<T> || count < kWidth<T> ? shifted : T{0};
    });
  });
  emit_with_counts(decoder, handler, type, type, 1);
}

template <bool kLeft, bool kClamp>
Handler funnel_shift() {
  return uniform<uint32_t, 3>([](uint32_t low, uint32_t high, uint32_t count) {
    const uint64_t both = uint64_t{high} << 32 | low;
    count = kClamp ? std::min(count, 32U) : count % 32;
    return kLeft ? both << count >> 32 : both >> count;
  });
}

void decode_shf(Decoder& decoder) {
  const std::array<Handler, 4> handlers{funnel_shift<false, false>(), funnel_shift<false, true>(),
                                        funnel_shift<true, false>(), funnel_shift<true, true>()};
  const int choice = decoder.require_one_of({"r", "l"}) * 2 + decoder.require_one_of({"wrap", "clamp"});
  decoder.emit_uniform(handlers[choice], decoder.take_type(), 3);
}

template <class T>
T low_ones(uint32_t count) {
  return count >= kWidth<T> ? ~T{0} : (T{1} << count) - 1;
}

template <class T>
T extract_field(T value, uint32_t position, uint32_t length) {
  using Unsigned = std::make_unsigned_t<T>;
  position &= 0xff;
  length &= 0xff;
  if (length == 0) return 0;
  const uint32_t present = position < kWidth<T> ? std::min(length, kWidth<T> - position) : 0;
  const auto bits = static_cast<Unsigned>(value);
  const Unsigned field = present == 0 ? 0 : bits >> position & low_ones<Unsigned>(present);
  const bool negative = std::is_signed_v<T> && (bits >> std::min(position + length - 1, kWidth<T> - 1) & 1) != 0;
  return static_cast<T>(negative ? field | ~low_ones<Unsigned>(present) : field);
}

void decode_bfe(Decoder& decoder) {
  const Type type = decoder.take_type();
  const Handler handler = for_integer(type, []<class T>(T) {
    return lanewise<T, T, uint32_t, uint32_t>([](T a, uint32_t at, uint32_t n) { return extract_field(a, at, n); });
  });
  emit_with_counts(decoder, handler, type, type, 1);
}

void decode_bfi(Decoder& decoder) {
  const Type type = decoder.take_type();
  const Handler handler = for_word(type, []<class T>(T) {
    return lanewise<T, T, T, uint32_t, uint32_t>([](T field, T base, uint32_t position, uint32_t length) {
      position &= 0xff;
      if (position >= kWidth<T>) return base;
      const T replaced = low_ones<T>(length & 0xff) << position;
      return (base & ~replaced) | (field << position & replaced);
    });
  });
  emit_with_counts(decoder, handler, type, type, 2);
}

template <class Count>
void decode_count(Decoder& decoder, Count /*stateless*/) {
  const Type type = decoder.take_type();
  if (type.is_signed()) decoder.unsupported();
  emit_with_counts(decoder, for_word(type, []<class T>(T) { return lanewise<uint32_t, T>(Count{}); }), kB32, type, 1);
}

void decode_bfind(Decoder& decoder) {
  if (decoder.take("shiftamt")) return decode_count(decoder, [](auto a) { return a == 0 ? -1 : std::countl_zero(a); });
  decode_count(decoder, [](auto a) { return static_cast<int>(std::bit_width(a)) - 1; });
}

template <class T>
T reverse_bits(T value) {
  T reversed = 0;
  for (uint32_t bit = 0; bit < kWidth<T>; ++bit) reversed = reversed << 1 | (value >> bit & 1);
  return reversed;
}

uint32_t permute_bytes(uint32_t low, uint32_t high, uint32_t selectors) {
  uint32_t permuted = 0;
  for (uint32_t i = 0; i < 4; ++i) {
    const uint32_t selector = selectors >> 4 * i;
    const uint32_t byte = ((selector & 4) != 0 ? high : low) >> (selector & 3) * 8 & 0xff;
    permuted |= ((selector & 8) != 0 ? (byte >> 7) * 0xff : byte) << 8 * i;
  }
  return permuted;
}

uint32_t look_up_logic(uint32_t a, uint32_t b, uint32_t c, uint32_t table) {
  uint32_t value = 0;
  for (uint32_t row = 0; row < 8; ++row) {
    value |= -(table >> row & 1) & ((row & 4) != 0 ? a : ~a) & ((row & 2) != 0 ? b : ~b) & ((row & 1) != 0 ? c : ~c);
  }
  return value;
}

}  // namespace

void add_bit_opcodes(OpcodeTable& table) {
  table["mov"] = decode_mov;
  table["and"] = [](Decoder& d) { decode_logic<2>(d, d.take_type(), std::bit_and{}); };
  table["or"] = [](Decoder& d) { decode_logic<2>(d, d.take_type(), std::bit_or{}); };
  table["xor"] = [](Decoder& d) { decode_logic<2>(d, d.take_type(), std::bit_xor{}); };
  table["not"] = [](Decoder& d) { decode_logic<1>(d, d.take_type(), std::bit_not{}); };
  table["shl"] = decode_shl;
  table["shr"] = decode_shr;
  table["shf"] = decode_shf;
  table["bfe"] = decode_bfe;
  table["bfi"] = decode_bfi;
  table["bfind"] = decode_bfind;
  table["popc"] = [](Decoder& d) { decode_count(d, [](auto a) { return std::popcount(a); }); };
  table["clz"] = [](Decoder& d) { decode_count(d, [](auto a) { return std::countl_zero(a); }); };
  table["brev"] = [](Decoder& d) { decode_logic<1>(d, d.take_type(), [](auto a) { return reverse_bits(a); }); };
  table["prmt"] = [](Decoder& d) {
    d.emit_uniform(uniform<uint32_t, 3>([](auto... values) { return permute_bytes(values...); }), d.take_type(), 3);
  };
  table["lop3"] = [](Decoder& d) {
    using Word = uint32_t;
    d.emit_uniform(lanewise<Word, Word, Word, Word, Word>([](auto... values) { return look_up_logic(values...); }),
                   d.take_type(), 4);
  };
  table["bmsk"] = [](Decoder& d) {
    d.require_one_of({"clamp"});
    const auto mask = [](uint32_t at, uint32_t length) { return at < 32 ? low_ones<uint32_t>(length) << at : 0; };
    d.emit_uniform(uniform<uint32_t, 2>(mask), d.take_type(), 2);
  };
}

}  // namespace virtual_gpu::ptx
