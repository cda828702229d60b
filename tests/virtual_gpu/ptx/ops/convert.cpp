// cvt. A source is first widened, exactly, to a 32- or 64-bit type, which leaves few pairs of types to handle.
#include <algorithm>
#include <cmath>
#include <limits>

#include "common/float16.hpp"
#include "ptx/float_steps.hpp"
#include "ptx/lanewise.hpp"

namespace virtual_gpu::ptx {
namespace {

template <class Make>
Handler for_widened(Type type, Make make) {
  if (type == kF32) return make(float{});
  if (type == kF64) return make(double{});
  if (type.bits == 64) return type.is_signed() ? make(int64_t{}) : make(uint64_t{});
  return type.is_signed() ? make(int32_t{}) : make(uint32_t{});
}

// Extends the low bits of a word as an 8- or 16-bit integer type says.
Handler extender(Type type) {
  if (type.bits == 8) return type.is_signed() ? cast<int8_t, int8_t>() : cast<uint8_t, uint8_t>();
  return type.is_signed() ? cast<int16_t, int16_t>() : cast<uint16_t, uint16_t>();
}

struct Value {
  Register place;
  Type type;
};

Value widened_source(Decoder& decoder, Type type) {
  const Register place = decoder.source(1, type);
  if (type.is_half_width_float()) return {widen_half(decoder, type, place), kF32};
  if (type.bits >= 32) return {place, type};
  return {decoder.compute(extender(type), kB32, {place}), {type.kind, 32}};
}

template <class To, class From>
To clamp_to(From value) {
  using Limits = std::numeric_limits<To>;
  if constexpr (std::is_floating_point_v<From>) {
    if (std::isnan(value))
      return sizeof(To) == 8 || sizeof(From) == 8 ? static_cast<To>(1ULL << (sizeof(To) * 8 - 1)) : 0;
    if (value >= static_cast<From>(Limits::max())) return Limits::max();
    return value <= static_cast<From>(Limits::min()) ? Limits::min() : static_cast<To>(value);
  } else {
    return static_cast<To>(std::clamp<__int128_t>(value, Limits::min(), Limits::max()));
  }
}

Handler clamper(Type to, Type from) {
  return for_widened(from, [&]<class From>(From) {
    const auto make = []<class To>(To) { return lanewise<To, From>([](From value) { return clamp_to<To>(value); }); };
    if (to.bits == 8) return to.is_signed() ? make(int8_t{}) : make(uint8_t{});
    return for_integer(to, make);
  });
}

void convert_to_integer(Decoder& decoder, Type to, Value from) {
  const Register result = decoder.result(to);
  if (decoder.take("sat") || !from.type.is_integer()) {
    decoder.emit(clamper(to, from.type), {result}, {from.place});
  } else if (to.bits == 64) {
    const Handler extend = from.type.is_signed() ? cast<int64_t, int32_t>() : cast<uint64_t, uint32_t>();
    decoder.emit(from.type.bits == 64 ? cast<uint64_t, uint64_t>() : extend, {result}, {from.place});
  } else {
    const Handler low_word = from.type.bits == 64 ? cast<uint32_t, uint64_t>() : cast<uint32_t, uint32_t>();
    if (to.bits < 32 && from.type.bits == 64) from.place = decoder.compute(low_word, kB32, {from.place});
    decoder.emit(to.bits < 32 ? extender(to) : low_word, {result}, {from.place});
  }
}

// Rounds in the current mode. A long double holds every source exactly.
template <class Format>
[[gnu::noinline]] uint32_t round_to_16_bits(long double value) {
  if (value == 0 || !std::isfinite(value)) return Format::narrow(static_cast<float>(value));
  const int last_place = std::max(std::ilogb(value), Format::kMinExponent) - Format::kPrecision + 1;
  const long double rounded = std::scalbn(std::nearbyint(std::scalbn(value, -last_place)), last_place);
  const uint32_t sign = value < 0 ? 0x8000 : 0;
  if (rounded == 0 || std::ilogb(rounded) <= Format::kMaxExponent) return Format::narrow(static_cast<float>(rounded));
  const bool overflows_to_infinity = std::nearbyint(std::copysign(0.75L, value)) != 0;
  return sign | (Format::narrow(INFINITY) - (overflows_to_infinity ? 0 : 1));
}

template <class Format>
Handler narrower(Type from, int rounding) {
  if (from == kF32 && rounding <= 0) return lanewise<uint32_t, float>([](float a) { return Format::narrow(a); });
  return for_widened(from, []<class From>(From) {
    return lanewise<uint32_t, From>([](From a) { return round_to_16_bits<Format>(a); });
  });
}

void emit_narrowing(Decoder& decoder, Register result, Type to, Value from, int rounding) {
  const Handler handler =
      to.kind == Type::kBFloat ? narrower<BFloat>(from.type, rounding) : narrower<Half>(from.type, rounding);
  set_rounding(decoder.emit(handler, {result}, {from.place}), rounding);
}

// The first source goes to the upper half.
void convert_to_pair(Decoder& decoder, Type to, int rounding) {
  const Registers halves{decoder.temporary(kB32), decoder.temporary(kB32)};
  for (size_t i = 0; i < 2; ++i) emit_narrowing(decoder, halves[i], to, {decoder.source(1 + i, kF32), kF32}, rounding);
  decoder.emit(uniform<uint32_t, 2>([](uint32_t high, uint32_t low) { return high << 16 | low; }), {decoder.result(to)},
               halves);
}

Handler integer_rounder(Type type, int mode) {
  const auto make = [&]<class T>(T) {
    return std::array{
        uniform<T, 1>([](T a) { return std::nearbyint(a); }), uniform<T, 1>([](T a) { return std::trunc(a); }),
        uniform<T, 1>([](T a) { return std::floor(a); }), uniform<T, 1>([](T a) { return std::ceil(a); })}[mode];
  };
  return type == kF64 ? make(double{}) : make(float{});
}

void decode_cvt(Decoder& decoder) {
  const Type to = decoder.take_type();
  const Type source_type = decoder.take_type();
  if (source_type.pair) decoder.unsupported();
  if (to.kind == Type::kTensorFloat) {
    decoder.require_one_of({"rna"});
    const auto round = [](uint32_t bits) {
      return (bits & 0x7f800000) == 0x7f800000 ? bits : (bits + 0x1000) & ~0x1fffU;
    };
    decoder.emit_uniform(uniform<uint32_t, 1>(round), kB32, 1);
    return;
  }
  const int rounding = to.is_integer() ? -1 : decoder.take_one_of({"rn", "rz", "rm", "rp"});
  if (to.pair) return convert_to_pair(decoder, to, rounding);

  const bool flush = decoder.take("ftz");
  Value from = widened_source(decoder, source_type);
  if (flush && source_type == kF32) from.place = flush_subnormal(decoder, from.place);
  if (const int mode = from.type.is_integer() ? -1 : decoder.take_one_of({"rni", "rzi", "rmi", "rpi"}); mode >= 0) {
    from.place = decoder.compute(integer_rounder(from.type, mode), from.type, {from.place});
  }
  if (to.is_integer()) return convert_to_integer(decoder, to, from);
  if (to.is_half_width_float()) return emit_narrowing(decoder, decoder.result(to), to, from, rounding);

  const Handler convert =
      for_widened(from.type, [&]<class From>(From) { return to == kF64 ? cast<double, From>() : cast<float, From>(); });
  const bool saturate = to == kF32 && decoder.take("sat");
  const bool finish = saturate || (flush && to == kF32);
  const Register value = finish ? decoder.temporary(to) : decoder.result(to);
  set_rounding(decoder.emit(convert, {value}, {from.place}), rounding);
  if (finish) finish_float(decoder, decoder.result(to), value, flush, saturate);
}

}  // namespace

void add_convert_opcodes(OpcodeTable& table) { table["cvt"] = decode_cvt; }

}  // namespace virtual_gpu::ptx
