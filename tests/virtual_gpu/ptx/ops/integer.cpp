// Integer arithmetic.
#include <algorithm>
#include <functional>
#include <limits>

#include "ptx/decoder.hpp"
#include "ptx/lanewise.hpp"

namespace virtual_gpu::ptx {
namespace {

template <class T>
using Doubled =
    std::conditional_t<sizeof(T) == 8, std::conditional_t<std::is_signed_v<T>, __int128_t, __uint128_t>,
                       std::conditional_t<sizeof(T) == 4, std::conditional_t<std::is_signed_v<T>, int64_t, uint64_t>,
                                          std::conditional_t<std::is_signed_v<T>, int32_t, uint32_t>>>;

template <int kCount, class Operation>
Handler typed(Type type, Operation /*stateless*/) {
  return for_integer(type, []<class T>(T) { return uniform<T, kCount>(Operation{}); });
}

template <int kCount, class Operation>
Handler wrapping(Type type, Operation /*stateless*/) {
  return for_word(type, []<class T>(T) { return uniform<T, kCount>(Operation{}); });
}

enum CarryUse : uint8_t { kCarryIn = 1, kCarryOut = 2, kSubtract = 4 };

template <class T>
void add_with_carry(Warp& warp, const Instruction& instruction, Mask active) {
  const uint8_t use = instruction.variant;
  Lanes<T> values;
  Mask carry = 0;
  for (unsigned lane = 0; lane < kWarpSize; ++lane) {
    const Doubled<T> a = warp.lanes<T>(instruction.operands[1])[lane];
    const Doubled<T> b = Doubled<T>{warp.lanes<T>(instruction.operands[2])[lane]} +
                         ((use & kCarryIn) != 0 && has_lane(warp.carry, lane) ? 1 : 0);
    const Doubled<T> exact = (use & kSubtract) != 0 ? a - b : a + b;
    values[lane] = static_cast<T>(exact);
    carry |= static_cast<Mask>(exact >> sizeof(T) * 8 & 1) << lane;
  }
  warp.write(instruction.operands[0], values, active);
  if ((use & kCarryOut) != 0) warp.carry = (warp.carry & ~active) | (carry & active);
}

void emit_sum(Decoder& decoder, Type type, Register a, Register b) {
  const std::string& opcode = decoder.statement().name;
  const bool subtract = opcode.starts_with("sub");
  const int carry = (opcode.ends_with('c') ? kCarryIn : 0) | (decoder.take("cc") ? kCarryOut : 0);
  Handler handler = subtract ? wrapping<2>(type, std::minus{}) : wrapping<2>(type, std::plus{});
  if (carry != 0) handler = type.bits == 64 ? add_with_carry<uint64_t> : add_with_carry<uint32_t>;
  decoder.emit(handler, {decoder.result(type)}, {a, b}).variant = carry | (subtract ? kSubtract : 0);
}

void decode_sum(Decoder& decoder) {
  const Type type = decoder.take_type();
  emit_sum(decoder, type, decoder.source(1, type), decoder.source(2, type));
}

// Consumes the modifier that says which part of the product is kept, and widens `type` if all is.
Handler product(Decoder& decoder, Type& type) {
  if (decoder.take("lo")) return wrapping<2>(type, std::multiplies{});
  if (decoder.take("hi")) return typed<2>(type, []<class T>(T a, T b) { return Doubled<T>{a} * b >> sizeof(T) * 8; });
  decoder.require_one_of({"wide"});
  const Handler handler = for_integer(type, []<class T>(T) -> Handler {
    if constexpr (sizeof(T) < 8) return lanewise<Doubled<T>, T, T>([](T a, T b) { return Doubled<T>{a} * b; });
    return nullptr;
  });
  if (handler == nullptr) decoder.unsupported();
  type.bits *= 2;
  return handler;
}

void decode_mul(Decoder& decoder) {
  Type type = decoder.take_type();
  const Registers factors{decoder.source(1, type), decoder.source(2, type)};
  const Handler handler = product(decoder, type);
  decoder.emit(handler, {decoder.result(type)}, factors);
}

void decode_mad(Decoder& decoder) {
  Type type = decoder.take_type();
  if (decoder.statement().name == "mad" && decoder.statement().modifiers.size() == 2 && decoder.take("lo")) {
    decoder.emit_uniform(wrapping<3>(type, [](auto a, auto b, auto c) { return a * b + c; }), type, 3);
    return;
  }
  const Registers factors{decoder.source(1, type), decoder.source(2, type)};
  const Handler handler = product(decoder, type);
  emit_sum(decoder, type, decoder.compute(handler, type, factors), decoder.source(3, type));
}

// A card does not trap on a zero divisor or an overflow; the host would.
template <class T>
T quotient(T a, T b) {
  if (b == 0) return static_cast<T>(-1);
  if constexpr (sizeof(T) < 8) {  // Exact in double, which vectorises where integer division does not.
    return static_cast<T>(static_cast<int64_t>(static_cast<double>(a) / static_cast<double>(b)));
  }
  return std::is_signed_v<T> && b == static_cast<T>(-1) ? -a : a / b;
}

template <int kCount, class Operation>
void decode_typed(Decoder& decoder, Operation operation) {
  const Type type = decoder.take_type();
  decoder.emit_uniform(typed<kCount>(type, operation), type, kCount);
}

}  // namespace

void add_integer_opcodes(OpcodeTable& table) {
  table["add"] = table["addc"] = table["sub"] = table["subc"] = decode_sum;
  table["mul"] = decode_mul;
  table["mad"] = table["madc"] = decode_mad;
  table["div"] = [](Decoder& d) { decode_typed<2>(d, [](auto a, auto b) { return quotient(a, b); }); };
  table["rem"] = [](Decoder& d) { decode_typed<2>(d, [](auto a, auto b) { return a - quotient(a, b) * b; }); };
  table["min"] = [](Decoder& d) { decode_typed<2>(d, [](auto a, auto b) { return a < b ? a : b; }); };
  table["max"] = [](Decoder& d) { decode_typed<2>(d, [](auto a, auto b) { return a < b ? b : a; }); };
  table["abs"] = [](Decoder& d) { decode_typed<1>(d, [](auto a) { return a > 0 ? a : -a; }); };
  table["neg"] = [](Decoder& d) {
    const Type type = d.take_type();
    d.emit_uniform(wrapping<1>(type, std::negate{}), type, 1);
  };
}

}  // namespace virtual_gpu::ptx
