// Comparisons and selection.
#include <cmath>
#include <functional>

#include "common/float16.hpp"
#include "ptx/float_steps.hpp"
#include "ptx/lanewise.hpp"

namespace virtual_gpu::ptx {
namespace {

// Every comparison is one of five relations, perhaps with its sources swapped or its result flipped.
enum Relation : uint8_t { kEqual, kLess, kLessEqual, kLessOrGreater, kOrdered };
struct Comparison {
  std::string_view name;
  Relation relation;
  bool swap;
  bool flip;
};

constexpr std::array<Comparison, 10> kIntegerComparisons{{
    {"eq", kEqual, false, false},
    {"ne", kEqual, false, true},
    {"lt", kLess, false, false},
    {"gt", kLess, true, false},
    {"le", kLess, true, true},
    {"ge", kLess, false, true},
    {"lo", kLess, false, false},
    {"hi", kLess, true, false},
    {"ls", kLess, true, true},
    {"hs", kLess, false, true},
}};

constexpr std::array<Comparison, 14> kFloatComparisons{{
    {"eq", kEqual, false, false},
    {"neu", kEqual, false, true},
    {"ne", kLessOrGreater, false, false},
    {"equ", kLessOrGreater, false, true},
    {"lt", kLess, false, false},
    {"geu", kLess, false, true},
    {"gt", kLess, true, false},
    {"leu", kLess, true, true},
    {"le", kLessEqual, false, false},
    {"gtu", kLessEqual, false, true},
    {"ge", kLessEqual, true, false},
    {"ltu", kLessEqual, true, true},
    {"num", kOrdered, false, false},
    {"nan", kOrdered, false, true},
}};

template <class T>
Handler relation_handler(Relation relation) {
  if constexpr (std::is_floating_point_v<T>) {
    if (relation == kLessEqual) return lanewise<bool, T, T>(std::less_equal{});
    if (relation == kLessOrGreater) return lanewise<bool, T, T>([](T a, T b) { return std::islessgreater(a, b); });
    if (relation == kOrdered) return lanewise<bool, T, T>([](T a, T b) { return !std::isunordered(a, b); });
  }
  return relation == kEqual ? lanewise<bool, T, T>(std::equal_to{}) : lanewise<bool, T, T>(std::less{});
}

Comparison take_comparison(Decoder& decoder, Type type) {
  const auto take_from = [&](const auto& comparisons) {
    for (const Comparison& comparison : comparisons) {
      if (decoder.take(comparison.name)) return comparison;
    }
    decoder.unsupported();
  };
  return type.is_integer() ? take_from(kIntegerComparisons) : take_from(kFloatComparisons);
}

// Compares operands 1 and 2, or their upper halves, into `result`.
void emit_comparison(Decoder& decoder, Register result, Comparison comparison, Type type, bool flush, bool high) {
  Registers sources{decoder.source(1, type), decoder.source(2, type)};
  if (comparison.swap) std::swap(sources[0], sources[1]);
  for (Register& source : sources) {
    if (type.is_half_width_float()) source = widen_half(decoder, type, source, high);
    if (flush) source = flush_subnormal(decoder, source);
  }
  Handler handler =
      type == kF64 ? relation_handler<double>(comparison.relation) : relation_handler<float>(comparison.relation);
  if (type.is_integer())
    handler = for_integer(type, [&]<class T>(T) { return relation_handler<T>(comparison.relation); });
  decoder.emit(handler, {result}, sources).immediate = comparison.flip ? kAllLanes : 0;
}

void decode_setp(Decoder& decoder) {
  const Type type = decoder.take_type();
  Comparison comparison = take_comparison(decoder, type);
  const bool flush = type == kF32 && decoder.take("ftz");
  const int combination = decoder.take_one_of({"and", "or", "xor"});
  const bool has_second = !decoder.operand(0).second_result.empty();
  if (combination < 0 && !has_second) {
    return emit_comparison(decoder, decoder.result(kPred), comparison, type, flush, false);
  }
  const std::array<Handler, 3> combiners{maskwise(std::bit_and{}), maskwise(std::bit_or{}), maskwise(std::bit_xor{})};
  const Register other = combination < 0 ? decoder.constant(1, kPred) : decoder.source(3, kPred);
  const Register saved = decoder.compute(combiners[0], kPred, {other, other});  // It may also be a result.
  for (const bool second : {false, true}) {
    if (second && !type.pair) comparison.flip = !comparison.flip;
    const Register outcome = decoder.temporary(kPred);
    emit_comparison(decoder, outcome, comparison, type, flush, second && type.pair);
    decoder.emit(combiners[std::max(combination, 0)], {second ? decoder.second_result() : decoder.result(kPred)},
                 {outcome, saved});
  }
}

template <class Word>
void select(Warp& warp, const Instruction& instruction, Mask active) {
  const Lanes<Word>& a = warp.lanes<Word>(instruction.operands[1]);
  const Lanes<Word>& b = warp.lanes<Word>(instruction.operands[2]);
  const Word choices = warp.predicate(instruction.operands[3]);
  Lanes<Word> values;
  for (Word lane = 0; lane < kWarpSize; ++lane) {
    const Word chosen = -(choices >> lane & 1);
    values[lane] = (a[lane] & chosen) | (b[lane] & ~chosen);
  }
  warp.write(instruction.operands[0], values, active);
}

void decode_selp(Decoder& decoder) {
  const Type type = decoder.take_type();
  decoder.emit(type.bits == 64 ? select<uint64_t> : select<uint32_t>, {decoder.result(type)},
               {decoder.source(1, type), decoder.source(2, type), decoder.source(3, kPred)});
}

// Like setp, but the outcome is a number: all ones for an integer result, 1.0 for a float.
void decode_set(Decoder& decoder) {
  const Type result = decoder.take_type();
  const Type type = decoder.take_type();
  const Comparison comparison = take_comparison(decoder, type);
  const bool flush = type == kF32 && decoder.take("ftz");
  uint32_t truth = result == kF32 ? bits_of(1) : ~0U;
  if (result.is_half_width_float()) truth = result.kind == Type::kBFloat ? BFloat::narrow(1) : Half::narrow(1);
  if (type.pair) truth &= 0xffff;
  Register value = decoder.constant(0, kB32);
  for (int half = 0; half < (type.pair ? 2 : 1); ++half) {
    const Register outcome = decoder.temporary(kPred);
    emit_comparison(decoder, outcome, comparison, type, flush, half == 1);
    const Register marked =
        decoder.compute(uniform<uint32_t, 2>(std::bit_or{}), kB32, {value, decoder.constant(truth << 16 * half, kB32)});
    value = decoder.compute(select<uint32_t>, kB32, {marked, value, outcome});
  }
  decoder.emit(cast<uint32_t, uint32_t>(), {decoder.result(result)}, {value});
}

}  // namespace

void add_compare_opcodes(OpcodeTable& table) {
  table["setp"] = decode_setp;
  table["set"] = decode_set;
  table["selp"] = decode_selp;
}

}  // namespace virtual_gpu::ptx
