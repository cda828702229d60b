// Reads and writes a few neighbouring elements of a row at once.
//
// Kernels that run in every block of the model fix their dtype at compile time. The others branch on it, so that one
// kernel serves every dtype. A pack that is whole and aligned moves in one access; any other moves element by element.
// Kernels take packs of 4 where an fp32 tensor is involved and of 8 where none is, which is 16 bytes either way.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>
#include <cstring>
#include <type_traits>

#include "core/tensor.hpp"

namespace finetune::cuda {

template <class T, int kWidth>
struct alignas(sizeof(T) * kWidth > 16 ? 16 : sizeof(T) * kWidth) Pack {
  T values[kWidth];

  __device__ T& operator[](int index) { return values[index]; }
  __device__ const T& operator[](int index) const { return values[index]; }
};

template <int kWidth>
using Floats = Pack<float, kWidth>;

template <class T>
__device__ T* address_of(const Tensor& tensor, int64_t row, int64_t col) {
  return static_cast<T*>(tensor.data) + row * tensor.stride + col;
}

// Element `index` of a dense tensor.
template <class T>
__device__ T& element(const Tensor& tensor, int64_t index) {
  return static_cast<T*>(tensor.data)[index];
}

// A caller that unrolls many accesses can promise that its packs are whole and aligned, and is spared the checks.
enum class Fit { any, whole };

template <int kWidth, Fit kFit, class T>
__device__ bool is_whole_and_aligned(const T* address, int64_t count) {
  return kFit == Fit::whole ||
         (count >= kWidth && reinterpret_cast<std::uintptr_t>(address) % (sizeof(T) * kWidth) == 0);
}

// Whether every pack of `width` that lies within a row is aligned.
inline bool has_aligned_packs(const Tensor& tensor, int width) {
  return reinterpret_cast<std::uintptr_t>(tensor.data) % (size_of(tensor.dtype) * width) == 0 &&
         tensor.stride % width == 0;
}

// Elements past the end of the row read as zero.
template <class T, int kWidth, Fit kFit = Fit::any>
__device__ Pack<T, kWidth> load_as(const Tensor& tensor, int64_t row, int64_t col) {
  const T* address = address_of<T>(tensor, row, col);
  const int64_t count = tensor.cols - col;
  if (is_whole_and_aligned<kWidth, kFit>(address, count)) return *reinterpret_cast<const Pack<T, kWidth>*>(address);
  Pack<T, kWidth> pack;
#pragma unroll
  for (int i = 0; i < kWidth; ++i) pack[i] = i < count ? address[i] : T{};
  return pack;
}

// Elements past the end of the row are dropped.
template <Fit kFit = Fit::any, class T, int kWidth>
__device__ void store_as(const Tensor& tensor, int64_t row, int64_t col, const Pack<T, kWidth>& pack) {
  T* address = address_of<T>(tensor, row, col);
  const int64_t count = tensor.cols - col;
  if (is_whole_and_aligned<kWidth, kFit>(address, count)) {
    // A plain assignment is sometimes merged with the stores below, and split to match them.
    using Word = std::conditional_t<sizeof pack == 16, uint4, std::conditional_t<sizeof pack == 8, uint2, unsigned>>;
    static_assert(sizeof(Word) == sizeof pack);
    Word word;
    memcpy(&word, &pack, sizeof word);
    __stwb(reinterpret_cast<Word*>(address), word);
    return;
  }
#pragma unroll
  for (int i = 0; i < kWidth; ++i) {
    if (i < count) address[i] = pack[i];
  }
}

// For tensors that are always fp32.
template <Fit kFit = Fit::any>
__device__ Floats<4> load_fp32(const Tensor& tensor, int64_t row, int64_t col) {
  return load_as<float, 4, kFit>(tensor, row, col);
}

template <DType kType>
using Stored = std::conditional_t<kType == DType::f32, float, uint16_t>;

// Of 16 bytes.
template <DType kType>
constexpr int kPackWidth = 16 / sizeof(Stored<kType>);

// Calls use.operator()<kType>() for a floating-point dtype.
template <class Use>
void with_dtype(DType dtype, Use use) {
  if (dtype == DType::f32) return use.template operator()<DType::f32>();
  if (dtype == DType::f16) return use.template operator()<DType::f16>();
  use.template operator()<DType::bf16>();
}

template <DType kType>
__device__ float to_float(Stored<kType> value) {
  if constexpr (kType == DType::f32) {
    return value;
  } else {
    return kType == DType::f16 ? __half2float(__ushort_as_half(value)) : __uint_as_float(uint32_t{value} << 16);
  }
}

template <DType kType>
__device__ Stored<kType> from_float(float value) {
  if constexpr (kType == DType::f32) {
    return value;
  } else if constexpr (kType == DType::f16) {
    return __half_as_ushort(__float2half_rn(value));
  } else {
    return __bfloat16_as_ushort(__float2bfloat16_rn(value));
  }
}

template <DType kType, int kWidth = kPackWidth<kType>>
__device__ Floats<kWidth> load(const Tensor& tensor, int64_t row, int64_t col) {
  const auto stored = load_as<Stored<kType>, kWidth>(tensor, row, col);
  Floats<kWidth> pack;
#pragma unroll
  for (int i = 0; i < kWidth; ++i) pack[i] = to_float<kType>(stored[i]);
  return pack;
}

template <DType kType, Fit kFit = Fit::any, int kWidth>
__device__ void store(const Tensor& tensor, int64_t row, int64_t col, const Floats<kWidth>& pack) {
  Pack<Stored<kType>, kWidth> stored;
#pragma unroll
  for (int i = 0; i < kWidth; ++i) stored[i] = from_float<kType>(pack[i]);
  store_as<kFit>(tensor, row, col, stored);
}

// The same two for any floating-point dtype. A pack of 8 is 16-bit.
template <int kWidth>
__device__ Floats<kWidth> load(const Tensor& tensor, int64_t row, int64_t col) {
  if constexpr (kWidth == 4) {
    if (tensor.dtype == DType::f32) return load_fp32(tensor, row, col);
  }
  const auto bits = load_as<uint16_t, kWidth>(tensor, row, col);
  Floats<kWidth> pack;
#pragma unroll
  for (int i = 0; i < kWidth; ++i) {
    pack[i] = tensor.dtype == DType::f16 ? to_float<DType::f16>(bits[i]) : to_float<DType::bf16>(bits[i]);
  }
  return pack;
}

template <int kWidth>
__device__ void store(const Tensor& tensor, int64_t row, int64_t col, const Floats<kWidth>& pack) {
  if constexpr (kWidth == 4) {
    if (tensor.dtype == DType::f32) return store_as(tensor, row, col, pack);
  }
  Pack<uint16_t, kWidth> bits;
  if (tensor.dtype == DType::f16) {
#pragma unroll
    for (int i = 0; i < kWidth; ++i) bits[i] = from_float<DType::f16>(pack[i]);
  } else {
#pragma unroll
    for (int i = 0; i < kWidth; ++i) bits[i] = from_float<DType::bf16>(pack[i]);
  }
  store_as(tensor, row, col, bits);
}

// The hardware's own exponential and division are a few units in the last place off, which 16 bits cannot show.
template <DType kResult>
__device__ float exp_for(float x) {
  return kResult == DType::f32 ? expf(x) : __expf(x);
}

template <DType kResult>
__device__ float reciprocal_for(float x) {
  return kResult == DType::f32 ? 1 / x : __fdividef(1, x);
}

// The pack of function(a[i], b[i], ...).
template <class Function, int kWidth, class... Others>
__device__ Floats<kWidth> map(Function function, const Floats<kWidth>& first, const Others&... others) {
  Floats<kWidth> result;
#pragma unroll
  for (int i = 0; i < kWidth; ++i) result[i] = function(first[i], others[i]...);
  return result;
}

template <int kWidth>
__device__ Floats<kWidth> operator+(const Floats<kWidth>& a, const Floats<kWidth>& b) {
  return map([](float x, float y) { return x + y; }, a, b);
}

template <int kWidth>
__device__ Floats<kWidth> operator*(const Floats<kWidth>& a, const Floats<kWidth>& b) {
  return map([](float x, float y) { return x * y; }, a, b);
}

template <int kWidth>
__device__ Floats<kWidth> operator*(float scale, const Floats<kWidth>& a) {
  return map([=](float x) { return scale * x; }, a);
}

inline __device__ float sum_of(const Floats<4>& pack) { return (pack[0] + pack[1]) + (pack[2] + pack[3]); }

inline __device__ float sum_of(const Floats<8>& pack) {
  return ((pack[0] + pack[1]) + (pack[2] + pack[3])) + ((pack[4] + pack[5]) + (pack[6] + pack[7]));
}

// Replaces the elements from `count` on.
template <int kWidth>
__device__ Floats<kWidth> fill_from(int64_t count, float filler, Floats<kWidth> pack) {
#pragma unroll
  for (int i = 0; i < kWidth; ++i) pack[i] = i < count ? pack[i] : filler;
  return pack;
}

}  // namespace finetune::cuda
