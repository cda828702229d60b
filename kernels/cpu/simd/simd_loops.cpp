// Loops that the compiler vectorises by itself. Highway supplies the instruction sets and the choice between them.
#include <algorithm>
#include <array>

#include "core/dtype_runs.hpp"
#include "cpu/simd/simd.hpp"

// Highway includes this file again for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/simd_loops.cpp"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace finetune::cpu::simd {
namespace HWY_NAMESPACE {

void Widen(float* out, const uint16_t* in, DType dtype, int64_t count) { widen_run(out, in, dtype, count); }

void Shorten(uint16_t* out, DType dtype, const float* in, int64_t count) { shorten_run(out, dtype, in, count); }

void Scale(float* out, const float* x, float scale, int64_t count) {
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) out[i] = scale * x[i];
}

void AddScaled(float* out, const float* base, const float* x, float scale, int64_t count) {
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) out[i] = base[i] + scale * x[i];
}

void Multiply(float* out, const float* a, const float* b, int64_t count) {
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) out[i] = a[i] * b[i];
}

void Standardise(float* out, const float* x, float mean, float scale, int64_t count) {
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) out[i] = (x[i] - mean) * scale;
}

void MultiplyAdd(float* out, const float* base, const float* a, const float* b, int64_t count) {
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) out[i] = base[i] + a[i] * b[i];
}

void Rotate(float* first, float* second, const float* cosines, const float* sines, float direction, int64_t count) {
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) {
    const float x = first[i];
    const float y = second[i];
    const float sine = direction * sines[i];
    first[i] = x * cosines[i] - y * sine;
    second[i] = y * cosines[i] + x * sine;
  }
}

void Drop(float* out, const float* x, float probability, uint64_t key, int32_t first_index, int32_t index_step,
          int32_t count) {
  const uint32_t threshold = dropout_threshold(probability);
  const float boost = 1 / (1 - probability);
#pragma omp simd
  for (int32_t i = 0; i < count; ++i) {
    out[i] = x[i] * (random_bits(key, static_cast<uint32_t>(first_index + i * index_step)) >= threshold ? boost : 0);
  }
}

void AdamW(float* weights, const float* gradient, float* first, float* second, UpdateRule rule, int64_t count) {
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) weights[i] = rule.adamw(weights[i], gradient[i], first[i], second[i]);
}

template <DType kType>
void RoundTo(float* values, Rounding rounding, int32_t count) {
  const auto first = static_cast<uint32_t>(rounding.first);
#pragma omp simd
  for (int32_t i = 0; i < count; ++i) {
    values[i] =
        finetune::round_by_chance<kType>(values[i], random_bits(rounding.key, first + static_cast<uint32_t>(i)));
  }
}

void RoundByChance(float* values, DType dtype, Rounding rounding, int64_t count) {
  (dtype == DType::f16 ? RoundTo<DType::f16> : RoundTo<DType::bf16>)(values, rounding, static_cast<int32_t>(count));
}

void Adagrad(float* weights, const float* gradient, float* sums, UpdateRule rule, int64_t count) {
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) weights[i] = rule.adagrad(weights[i], gradient[i], sums[i]);
}

void AdamW8Bit(float* weights, const float* gradient, uint8_t* __restrict first, uint8_t* __restrict second,
               float* scales, UpdateRule rule) {
  std::array<float, kQuantisationBlock> wide_first;
  std::array<float, kQuantisationBlock> wide_second;
  for (int64_t i = 0; i < kQuantisationBlock; ++i) {
    wide_first[i] = decode_first_moment(first[i], scales[0]);
    wide_second[i] = decode_second_moment(second[i], scales[1]);
  }
  AdamW(weights, gradient, wide_first.data(), wide_second.data(), rule, kQuantisationBlock);
  // Magnitudes order as their bits do, and a maximum of integers vectorises.
  int32_t first_bits = 0;
  int32_t second_bits = 0;
  for (int64_t i = 0; i < kQuantisationBlock; ++i) {
    first_bits = std::max(first_bits, std::bit_cast<int32_t>(wide_first[i]) & 0x7fffffff);
    second_bits = std::max(second_bits, std::bit_cast<int32_t>(wide_second[i]) & 0x7fffffff);
  }
  const float first_scale = scales[0] = std::bit_cast<float>(first_bits);
  const float second_scale = scales[1] = std::bit_cast<float>(second_bits);
  for (int64_t i = 0; i < kQuantisationBlock; ++i) {
    first[i] = encode_first_moment(wide_first[i], first_scale);
    second[i] = encode_second_moment(wide_second[i], second_scale);
  }
}

}  // namespace HWY_NAMESPACE
}  // namespace finetune::cpu::simd
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace finetune::cpu::simd {

HWY_EXPORT(Widen);
HWY_EXPORT(Shorten);
HWY_EXPORT(Scale);
HWY_EXPORT(AddScaled);
HWY_EXPORT(Multiply);
HWY_EXPORT(Standardise);
HWY_EXPORT(MultiplyAdd);
HWY_EXPORT(Rotate);
HWY_EXPORT(Drop);
HWY_EXPORT(AdamW);
HWY_EXPORT(RoundByChance);
HWY_EXPORT(Adagrad);
HWY_EXPORT(AdamW8Bit);

void convert(void* out, DType out_dtype, const void* in, DType in_dtype, int64_t count) {
  if (out_dtype == DType::f32 && size_of(in_dtype) == 2) {
    HWY_DYNAMIC_DISPATCH(Widen)(static_cast<float*>(out), static_cast<const uint16_t*>(in), in_dtype, count);
  } else if (in_dtype == DType::f32 && size_of(out_dtype) == 2) {
    HWY_DYNAMIC_DISPATCH(Shorten)(static_cast<uint16_t*>(out), out_dtype, static_cast<const float*>(in), count);
  } else {
    finetune::convert(out, out_dtype, in, in_dtype, count);
  }
}

void scale(float* out, const float* x, float scale, int64_t count) {
  HWY_DYNAMIC_DISPATCH(Scale)(out, x, scale, count);
}

void add_scaled(float* out, const float* base, const float* x, float scale, int64_t count) {
  HWY_DYNAMIC_DISPATCH(AddScaled)(out, base, x, scale, count);
}

void multiply(float* out, const float* a, const float* b, int64_t count) {
  HWY_DYNAMIC_DISPATCH(Multiply)(out, a, b, count);
}

void standardise(float* out, const float* x, float mean, float scale, int64_t count) {
  HWY_DYNAMIC_DISPATCH(Standardise)(out, x, mean, scale, count);
}

void multiply_add(float* out, const float* base, const float* a, const float* b, int64_t count) {
  HWY_DYNAMIC_DISPATCH(MultiplyAdd)(out, base, a, b, count);
}

void rope(float* first, float* second, const float* cosines, const float* sines, float direction, int64_t count) {
  HWY_DYNAMIC_DISPATCH(Rotate)(first, second, cosines, sines, direction, count);
}

void drop(float* out, const float* x, float probability, uint64_t key, int64_t first_index, int32_t index_step,
          int64_t count) {
  HWY_DYNAMIC_DISPATCH(Drop)
  (out, x, probability, key, static_cast<int32_t>(first_index), index_step, static_cast<int32_t>(count));
}

void adamw(float* weights, const float* gradient, float* first, float* second, const UpdateRule& rule, int64_t count) {
  HWY_DYNAMIC_DISPATCH(AdamW)(weights, gradient, first, second, rule, count);
}

void round_by_chance(float* values, DType dtype, const Rounding& rounding, int64_t count) {
  HWY_DYNAMIC_DISPATCH(RoundByChance)(values, dtype, rounding, count);
}

void adagrad(float* weights, const float* gradient, float* sums, const UpdateRule& rule, int64_t count) {
  HWY_DYNAMIC_DISPATCH(Adagrad)(weights, gradient, sums, rule, count);
}

void adamw8bit(float* weights, const float* gradient, uint8_t* first, uint8_t* second, float* scales,
               const UpdateRule& rule) {
  HWY_DYNAMIC_DISPATCH(AdamW8Bit)(weights, gradient, first, second, scales, rule);
}

}  // namespace finetune::cpu::simd
#endif
