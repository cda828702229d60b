// The PTX behind tensor-core GEMMs. A warp holds a matrix in 8 x 8 tiles, and in each tile lane 4g + t has the two
// elements of row g from column 2t on.
#pragma once

#include "cuda/attention/launchers.hpp"
#include "cuda/runtime/launch.cuh"
#include "cuda/runtime/pack.cuh"

namespace finetune::cuda {

#ifdef __CUDA_ARCH__
constexpr int kArchitecture = __CUDA_ARCH__ / 10;
#else
constexpr int kArchitecture = 0;
#endif

// 16 x 16 elements of 16 bits. A left operand has its tiles column by column.
using Fragment = Pack<uint32_t, 4>;

// The 16 x 8 fp32 result of an mma. A lane's element i is in row accumulator_row(i / 2) and column accumulator_col() +
// i % 2.
using Accumulator = Floats<4>;
inline __device__ int accumulator_row(int half) { return own_lane() / 4 + 8 * half; }
inline __device__ int accumulator_col() { return own_lane() % 4 * 2; }
constexpr int kLanesInRow = 4;

template <DType kType>
__device__ uint32_t narrow_pair(float low, float high) {
  if constexpr (kType == DType::f16) {
    const __half2_raw pair = __floats2half2_rn(low, high);
    return pair.x | uint32_t{pair.y} << 16;
  } else {
    uint32_t pair;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
  }
}

template <DType kType>
__device__ float widen(uint32_t pair, int index) {
  const uint16_t bits = pair >> 16 * index;
  return kType == DType::f16 ? __half2float(__ushort_as_half(bits)) : __uint_as_float(uint32_t{bits} << 16);
}

inline __device__ unsigned shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }

// Lanes 8i to 8i + 7 point at the rows of tile i, in shared memory.
inline __device__ Fragment ldmatrix(const uint4* row) {
  Fragment tiles;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
               : "=r"(tiles[0]), "=r"(tiles[1]), "=r"(tiles[2]), "=r"(tiles[3])
               : "r"(shared_address(row))
               : "memory");
  return tiles;
}

inline __device__ Fragment ldmatrix_trans(const uint4* row) {
  Fragment tiles;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
               : "=r"(tiles[0]), "=r"(tiles[1]), "=r"(tiles[2]), "=r"(tiles[3])
               : "r"(shared_address(row))
               : "memory");
  return tiles;
}

// sums += a b^T, where `b` is 8 x 16: two tiles side by side.
template <DType kType>
__device__ void mma(Accumulator& acc, const Fragment& a, uint32_t b_left, uint32_t b_right) {
  if constexpr (kType == DType::bf16) {
    asm volatile(
        "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+f"(acc[0]), "+f"(acc[1]), "+f"(acc[2]), "+f"(acc[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b_left), "r"(b_right));
  } else if constexpr (kArchitecture >= kAmpere) {
    asm volatile(
        "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+f"(acc[0]), "+f"(acc[1]), "+f"(acc[2]), "+f"(acc[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b_left), "r"(b_right));
  } else {
    asm volatile(
        "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5}, {%8}, {%0,%1,%2,%3};\n"
        "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%6,%7}, {%9}, {%0,%1,%2,%3};"
        : "+f"(acc[0]), "+f"(acc[1]), "+f"(acc[2]), "+f"(acc[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b_left), "r"(b_right));
  }
}

// From Ampere on. The bytes have arrived once this thread has called `cp_async_wait`.
inline __device__ void cp_async(uint4* shared, const uint4* global) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared_address(shared)), "l"(global) : "memory");
}

inline __device__ void cp_async_wait() { asm volatile("cp.async.wait_all;" ::: "memory"); }

// One instruction, where exp2f adds several to keep results below 2^-126.
inline __device__ float fast_exp2(float exponent) {
  float power;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(exponent));
  return power;
}

}  // namespace finetune::cuda
