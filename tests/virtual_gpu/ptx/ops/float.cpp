// Floating-point arithmetic. The approximate opcodes are computed to about the last bit, which is better than a card.
#include <algorithm>
#include <cmath>
#include <functional>

#include "common/float16.hpp"
#include "ptx/float_steps.hpp"
#include "ptx/lanewise.hpp"

namespace virtual_gpu::ptx {
namespace {

// Keeps enough of a double for a second rounding, to 16 bits, to come out as a single one would.
float round_to_odd(double value) {
  const auto nearest = static_cast<float>(value);
  if (nearest == value || !std::isfinite(nearest)) return nearest;
  return float_of((bits_of(nearest) - (std::abs(nearest) > std::abs(value) ? 1 : 0)) | 1);
}

// Both halves of each register are computed; for a scalar type the upper one is arbitrary anyway.
template <class Format, int kCount, class Operation>
Handler on_halves() {
  return [](Warp& warp, const Instruction& instruction, Mask active) {
    Lanes<uint32_t> values{};
    for_each_lane(active, [&](int lane) {
      for (const int shift : {0, 16}) {
        std::array<double, kCount> sources;
        for (int i = 0; i < kCount; ++i) {
          sources[i] = Format::widen(warp.lanes<uint32_t>(instruction.operands[1 + i])[lane] >> shift);
        }
        values[lane] |= Format::narrow(round_to_odd(std::apply(Operation{}, sources))) << shift;
      }
    });
    warp.write(instruction.operands[0], values, active);
  };
}

template <int kCount, class Operation>
void decode_arithmetic(Decoder& decoder, Operation operation) {
  const Type type = decoder.take_type();
  if (type.is_half_width_float()) {
    decoder.take("rn");
    const bool is_bfloat = type.kind == Type::kBFloat;
    decoder.emit_uniform(is_bfloat ? on_halves<BFloat, kCount, Operation>() : on_halves<Half, kCount, Operation>(),
                         type, kCount);
    return;
  }
  const int rounding = decoder.take_one_of({"rn", "rz", "rm", "rp"});
  if (type == kF64) {
    if (decoder.statement().name == "rcp" || decoder.statement().name == "rsqrt") decoder.take("ftz");
    return set_rounding(decoder.emit_uniform(uniform<double, kCount>(operation), type, kCount), rounding);
  }
  if (type != kF32 || decoder.operand_count() != kCount + 1) decoder.unsupported();
  const bool flush = decoder.take("ftz");
  const bool saturate = decoder.take("sat");
  Registers sources;
  for (size_t i = 1; i <= kCount; ++i) {
    const Register source = decoder.source(i, type);
    sources.push_back(flush ? flush_subnormal(decoder, source) : source);
  }
  const Register value = flush || saturate ? decoder.temporary(type) : decoder.result(type);
  set_rounding(decoder.emit(uniform<float, kCount>(operation), {value}, sources), rounding);
  if (flush || saturate) finish_float(decoder, decoder.result(type), value, flush, saturate);
}

template <class Operation>
void decode_function(Decoder& decoder, Operation operation) {
  decoder.take("approx");
  decode_arithmetic<1>(decoder, operation);
}

// Softmax spends its time here, and the C library's exp2f does not vectorise.
inline float power_of_two(float x) {
  const double clamped = x > -160 ? (x < 160 ? x : 160) : -160;
  const double whole = std::nearbyint(clamped);
  const double t = (clamped - whole) * M_LN2;
  double series = 1.0 / 40320;
  for (const double coefficient : {1.0 / 5040, 1.0 / 720, 1.0 / 120, 1.0 / 24, 1.0 / 6, 0.5, 1.0, 1.0}) {
    series = series * t + coefficient;
  }
  const auto scale = std::bit_cast<double>(static_cast<int64_t>(static_cast<int32_t>(whole) + 1023) << 52);
  return std::isnan(x) ? x : static_cast<float>(series * scale);
}

// A NaN loses to a number unless .NaN is given, and -0 is below +0.
template <bool kMaximum, bool kKeepNan>
struct Extremum {
  template <class T>
  T operator()(T a, T b) const {
    using Bits = std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>;
    const auto a_bits = std::bit_cast<Bits>(a);
    const auto b_bits = std::bit_cast<Bits>(b);
    const T tie = std::bit_cast<T>(kMaximum ? a_bits & b_bits : a_bits | b_bits);
    const T ordered = a == b ? tie : (a < b) == kMaximum ? b : a;
    return std::isnan(a) ? (kKeepNan ? a : b) : std::isnan(b) ? (kKeepNan ? b : a) : ordered;
  }
};

template <bool kMaximum>
void decode_extremum(Decoder& decoder) {
  if (decoder.take("NaN")) return decode_arithmetic<2>(decoder, Extremum<kMaximum, true>{});
  decode_arithmetic<2>(decoder, Extremum<kMaximum, false>{});
}

void decode_div(Decoder& decoder) {
  if (decoder.take("approx")) {  // Multiplies by a reciprocal that is flushed to zero for huge divisors.
    return decode_arithmetic<2>(decoder,
                                []<class T>(T a, T b) { return a * (std::abs(b) > 0x1p126F ? 0 / b : 1 / b); });
  }
  decoder.take("full");
  decode_arithmetic<2>(decoder, std::divides{});
}

}  // namespace

void add_float_opcodes(OpcodeTable& table) {
  table["add"] = [](Decoder& d) { decode_arithmetic<2>(d, std::plus{}); };
  table["sub"] = [](Decoder& d) { decode_arithmetic<2>(d, std::minus{}); };
  table["mul"] = [](Decoder& d) { decode_arithmetic<2>(d, std::multiplies{}); };
  table["fma"] = table["mad"] = [](Decoder& d) {
    decode_arithmetic<3>(d, [](auto a, auto b, auto c) { return std::fma(a, b, c); });
  };
  table["div"] = decode_div;
  table["min"] = decode_extremum<false>;
  table["max"] = decode_extremum<true>;
  table["neg"] = [](Decoder& d) { decode_arithmetic<1>(d, std::negate{}); };
  table["abs"] = [](Decoder& d) { decode_arithmetic<1>(d, [](auto a) { return std::abs(a); }); };
  table["copysign"] = [](Decoder& d) { decode_arithmetic<2>(d, [](auto a, auto b) { return std::copysign(b, a); }); };
  table["rcp"] = [](Decoder& d) { decode_function(d, [](auto a) { return 1 / a; }); };
  table["sqrt"] = [](Decoder& d) { decode_function(d, [](auto a) { return std::sqrt(a); }); };
  table["rsqrt"] = [](Decoder& d) { decode_function(d, [](double a) { return 1 / std::sqrt(a); }); };
  table["ex2"] = [](Decoder& d) { decode_function(d, [](auto a) { return power_of_two(static_cast<float>(a)); }); };
  table["lg2"] = [](Decoder& d) { decode_function(d, [](auto a) { return std::log2(a); }); };
  table["sin"] = [](Decoder& d) { decode_function(d, [](auto a) { return std::sin(a); }); };
  table["cos"] = [](Decoder& d) { decode_function(d, [](auto a) { return std::cos(a); }); };
  table["tanh"] = [](Decoder& d) { decode_function(d, [](auto a) { return std::tanh(a); }); };
}

}  // namespace virtual_gpu::ptx
