// One vector times a matrix, which is all that decoding does. It is bound by reading the matrix, so 16-bit elements are
// widened in registers, and several rows are read side by side to keep more loads in flight.
#include <algorithm>
#include <array>
#include <type_traits>

#include "core/arithmetic.hpp"
#include "cpu/simd/simd.hpp"

// Highway includes this file again for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/simd_rows.cpp"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace finetune::cpu::simd {
namespace HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;
using Floats = hn::CappedTag<float, 16>;
using Vector = hn::Vec<Floats>;

// Highway's conversion from fp16 keeps infinity and NaN only where the processor does it.
constexpr bool kWidensF16 = HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3;
constexpr int64_t kPrefetchBytes = 4096;

template <DType kDType>
struct Row {
  using Element = std::conditional_t<kDType == DType::f32, float, uint16_t>;

  HWY_INLINE float one(int64_t at) const {
    if constexpr (kDType == DType::f32)
      return elements[at];
    else
      return kDType == DType::f16 ? f16_to_float(elements[at]) : bf16_to_float(elements[at]);
  }

  HWY_INLINE Vector many(int64_t at) const {
    // The processor's own prefetching stops at the end of each page.
    __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(elements + at) + ahead));
    if constexpr (kDType == DType::f32) {
      return hn::LoadU(Floats(), elements + at);
    } else if constexpr (kDType == DType::bf16) {
      const auto wide =
          hn::PromoteTo(hn::Rebind<uint32_t, Floats>(), hn::LoadU(hn::Rebind<uint16_t, Floats>(), elements + at));
      return hn::BitCast(Floats(), hn::ShiftLeft<16>(wide));
    } else if constexpr (kWidensF16) {
      const auto* halves = reinterpret_cast<const hwy::float16_t*>(elements + at);
      return hn::PromoteTo(Floats(), hn::LoadU(hn::Rebind<hwy::float16_t, Floats>(), halves));
    } else {
      std::array<float, 16> wide{};
      for (size_t lane = 0; lane < hn::Lanes(Floats()); ++lane) wide[lane] = one(at + static_cast<int64_t>(lane));
      return hn::LoadU(Floats(), wide.data());
    }
  }

  const Element* elements;
  int64_t ahead;
};

// Four rows from `first`. Past the end of the matrix the last is repeated.
template <DType kDType>
HWY_INLINE std::array<Row<kDType>, 4> four_rows(const Tensor& matrix, int64_t first) {
  const int64_t block_bytes = 4 * matrix.stride * size_of(kDType);
  std::array<Row<kDType>, 4> rows{};
  for (int64_t i = 0; i < 4; ++i) {
    rows[i] = {matrix.row<typename Row<kDType>::Element>(std::min(first + i, matrix.rows - 1)),
               round_up(kPrefetchBytes, std::max<int64_t>(block_bytes, 1))};
  }
  return rows;
}

template <DType kDType>
void DotRowsOf(float* out, const float* x, const Tensor& matrix) {
  const auto lanes = static_cast<int64_t>(hn::Lanes(Floats()));
  const int64_t whole = matrix.cols / lanes * lanes;
  for (int64_t first = 0; first < matrix.rows; first += 4) {
    const auto rows = four_rows<kDType>(matrix, first);
    Vector a = hn::Zero(Floats());
    Vector b = a;
    Vector c = a;
    Vector d = a;
    for (int64_t at = 0; at < whole; at += lanes) {
      const Vector factor = hn::LoadU(Floats(), x + at);
      a = hn::MulAdd(rows[0].many(at), factor, a);
      b = hn::MulAdd(rows[1].many(at), factor, b);
      c = hn::MulAdd(rows[2].many(at), factor, c);
      d = hn::MulAdd(rows[3].many(at), factor, d);
    }
    std::array<float, 4> sums{hn::GetLane(hn::SumOfLanes(Floats(), a)), hn::GetLane(hn::SumOfLanes(Floats(), b)),
                              hn::GetLane(hn::SumOfLanes(Floats(), c)), hn::GetLane(hn::SumOfLanes(Floats(), d))};
    for (int64_t i = 0; i < std::min<int64_t>(4, matrix.rows - first); ++i) {
      for (int64_t at = whole; at < matrix.cols; ++at) sums[i] += rows[i].one(at) * x[at];
      out[first + i] = sums[i];
    }
  }
}

template <DType kDType, int kRows>
HWY_INLINE void AddWeighted(float* out, const float* weights, const std::array<Row<kDType>, 4>& rows, int64_t cols) {
  const auto lanes = static_cast<int64_t>(hn::Lanes(Floats()));
  std::array<float, kRows> factors{};
  std::copy_n(weights, kRows, factors.data());
  int64_t at = 0;
  for (; at + lanes <= cols; at += lanes) {
    Vector sum = hn::LoadU(Floats(), out + at);
    for (int i = 0; i < kRows; ++i) sum = hn::MulAdd(rows[i].many(at), hn::Set(Floats(), factors[i]), sum);
    hn::StoreU(sum, Floats(), out + at);
  }
  for (; at < cols; ++at) {
    for (int i = 0; i < kRows; ++i) out[at] += rows[i].one(at) * factors[i];
  }
}

template <DType kDType>
void MixRowsOf(float* out, const float* weights, const Tensor& matrix) {
  int64_t first = 0;
  for (; first + 4 <= matrix.rows; first += 4) {
    AddWeighted<kDType, 4>(out, weights + first, four_rows<kDType>(matrix, first), matrix.cols);
  }
  for (; first < matrix.rows; ++first) {
    AddWeighted<kDType, 1>(out, weights + first, four_rows<kDType>(matrix, first), matrix.cols);
  }
}

void DotRows(float* out, const float* x, const Tensor& matrix) {
  if (matrix.dtype == DType::f32) return DotRowsOf<DType::f32>(out, x, matrix);
  if (matrix.dtype == DType::f16) return DotRowsOf<DType::f16>(out, x, matrix);
  DotRowsOf<DType::bf16>(out, x, matrix);
}

void MixRows(float* out, const float* weights, const Tensor& matrix) {
  if (matrix.dtype == DType::f32) return MixRowsOf<DType::f32>(out, weights, matrix);
  if (matrix.dtype == DType::f16) return MixRowsOf<DType::f16>(out, weights, matrix);
  MixRowsOf<DType::bf16>(out, weights, matrix);
}

}  // namespace HWY_NAMESPACE
}  // namespace finetune::cpu::simd
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace finetune::cpu::simd {

HWY_EXPORT(DotRows);
HWY_EXPORT(MixRows);

void dot_rows(float* out, const float* x, const Tensor& matrix) { HWY_DYNAMIC_DISPATCH(DotRows)(out, x, matrix); }

void mix_rows(float* out, const float* weights, const Tensor& matrix) {
  HWY_DYNAMIC_DISPATCH(MixRows)(out, weights, matrix);
}

}  // namespace finetune::cpu::simd
#endif
