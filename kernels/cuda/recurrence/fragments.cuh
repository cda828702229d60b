// Algebra on 32 x 32 tiles of fp32 that a block of 128 threads holds in registers.
//
// A thread's fragment of a tile is a pack of 4 columns in each of 2 neighbouring rows. The operands of a product pass
// through shared memory, where a row's packs are permuted so that neither a tile nor its transpose meets a bank
// conflict.
#pragma once

#include "backend/recurrence.hpp"
#include "cuda/runtime/pack.cuh"
#include "cuda/runtime/reduce.cuh"

namespace finetune::cuda::recurrence {

constexpr int kSide = kDeltaChunk;
constexpr int kPacks = kSide / 4;
constexpr int kThreads = kSide / 2 * kPacks;
static_assert(kSide == kWarp, "a warp has a lane for each row");

inline __device__ int fragment_row() { return threadIdx.x / kPacks * 2; }
inline __device__ int fragment_pack() { return threadIdx.x % kPacks; }

// A number for each of the fragment's rows.
using RowValues = Floats<2>;

inline __device__ RowValues own_rows(const float* of_each_row) {
  return *reinterpret_cast<const RowValues*>(of_each_row + fragment_row());
}

struct Fragment {
  Floats<4> rows[2] = {};
};

inline __device__ Fragment operator+(const Fragment& a, const Fragment& b) {
  return {{a.rows[0] + b.rows[0], a.rows[1] + b.rows[1]}};
}
// Element by element.
inline __device__ Fragment operator*(const Fragment& a, const Fragment& b) {
  return {{a.rows[0] * b.rows[0], a.rows[1] * b.rows[1]}};
}
inline __device__ Fragment operator*(const RowValues& scales, const Fragment& a) {
  return {{scales[0] * a.rows[0], scales[1] * a.rows[1]}};
}
inline __device__ Fragment operator*(float scale, const Fragment& a) { return RowValues{scale, scale} * a; }
inline __device__ Fragment operator-(const Fragment& a, const Fragment& b) { return a + -1.0F * b; }

// This thread's part of each row's sum, and then the whole.
inline __device__ RowValues partial_sums(const Fragment& a) { return {sum_of(a.rows[0]), sum_of(a.rows[1])}; }
inline __device__ RowValues sum_across(const RowValues& parts) { return map(reduce_lanes<Sum, kPacks>, parts); }

// The tile of function(row, col).
template <class Function>
__device__ Fragment tabulate(Function function) {
  Fragment result;
#pragma unroll
  for (int n = 0; n < 8; ++n) result.rows[n / 4][n % 4] = function(fragment_row() + n / 4, fragment_pack() * 4 + n % 4);
  return result;
}

// Up to a tile's rows of an fp32 matrix in global memory. It reads as zero beyond its edges.
struct Strip {
  float* data;
  int64_t stride;
  int rows;
  int cols;

  __device__ Strip(const Tensor& all, int64_t first_row, int64_t row_count, int64_t first_col, int64_t col_count)
      : data(address_of<float>(all, first_row, first_col)),
        stride(all.stride),
        rows(all.data == nullptr ? 0 : static_cast<int>(row_count)),
        cols(static_cast<int>(col_count)) {}

  __device__ Fragment load(int tile) const {
    Fragment result;
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      if (fragment_row() + i < rows) result.rows[i] = load_fp32(view(), fragment_row() + i, col_in(tile));
    }
    return result;
  }

  __device__ void store(int tile, const Fragment& values) const {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      if (fragment_row() + i < rows) store_as(view(), fragment_row() + i, col_in(tile), values.rows[i]);
    }
  }

 private:
  __device__ Tensor view() const { return {data, DType::f32, rows, cols, stride}; }
  static __device__ int col_in(int tile) { return tile * kSide + fragment_pack() * 4; }
};

struct Transposed {
  const Fragment& of;
};

struct SwizzledTile {
  __device__ Floats<4>& pack(int row, int index) { return packs[row][index ^ (row / 4)]; }

  __device__ void put(const Fragment& values) {
#pragma unroll
    for (int i = 0; i < 2; ++i) pack(fragment_row() + i, fragment_pack()) = values.rows[i];
  }

  __device__ void put(const Transposed& values) {
    const int col = fragment_row();
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      reinterpret_cast<Floats<2>&>(pack(fragment_pack() * 4 + j, col / 4)[col % 4]) = {values.of.rows[0][j],
                                                                                       values.of.rows[1][j]};
    }
  }

  Floats<4> packs[kSide][kPacks];
};

// Every thread of the block makes the same calls. They alternate between two pairs of tiles, so that a product takes
// only one barrier.
class TileProducts {
 public:
  // sum + a b, for operands that are each a Fragment or Transposed.
  template <class A, class B>
  __device__ Fragment operator()(const A& a, const B& b, Fragment sum = {}) {
    SwizzledTile* const pair = next_pair();
    SwizzledTile& left = pair[0];
    SwizzledTile& right = pair[1];
    left.put(a);
    right.put(b);
    __syncthreads();
#pragma unroll 2
    for (int pack = 0; pack < kPacks; ++pack) {
      const Floats<4> weights[2] = {left.pack(fragment_row(), pack), left.pack(fragment_row() + 1, pack)};
#pragma unroll
      for (int k = 0; k < 4; ++k) {
        const Floats<4> row = right.packs[pack * 4 + k][fragment_pack() ^ pack];
#pragma unroll
        for (int n = 0; n < 8; ++n)
          sum.rows[n / 4][n % 4] = fmaf(weights[n / 4][k], row[n % 4], sum.rows[n / 4][n % 4]);
      }
    }
    return sum;
  }

 private:
  __device__ SwizzledTile* next_pair() {
    __shared__ SwizzledTile pairs[2][2];
    turn_ ^= 1;
    return pairs[turn_];
  }

  int turn_ = 0;
};

}  // namespace finetune::cuda::recurrence
