// The two GEMMs that attention and its backward pass are made of, on tiles of 64 tokens.
//
// A block is 16 x 16 threads, and each holds 4 x 4 elements of a result in registers, so eight 16-byte reads of shared
// memory feed 64 multiply-adds. Operands pass through shared memory 64 columns at a time, which keeps any head size
// within 34 KiB. Rows there are padded by one pack, so that neighbouring rows fall in different banks.
#pragma once

#include "cuda/attention/head.cuh"

namespace finetune::cuda {

constexpr int kTileThreads = kTile / 4 * kLanesAcross;
static_assert(kTile == kChunk, "one buffer holds either a chunk of tokens or a tile of weights");

using SharedTile = Floats<4>[kTile][kChunk / 4 + 1];

// A thread's elements of a 64 x 64 result.
struct ThreadTile {
  Floats<4> rows[4] = {};

  __device__ Floats<4>& operator[](int i) { return rows[i]; }
  __device__ const Floats<4>& operator[](int i) const { return rows[i]; }
};

// The registers hold so many chunks of both a key's and a value's gradient. A wider head is cut into slices of that
// width, and blockIdx.z chooses one. Each such block finds the scores for itself.
constexpr int kMaxChunks = 4;

// Calls use.operator()<kChunks>() with enough chunks for a head, or for a slice of it.
template <class Use>
void with_chunks(const Attention& attention, Use use) {
  if (attention.head_size <= kChunk) return use.template operator()<1>();
  if (attention.head_size <= 2 * kChunk) return use.template operator()<2>();
  use.template operator()<kMaxChunks>();
}

// A block for each tile of queries or keys, in each slice of each of `heads`.
inline Grid tile_grid(const Attention& attention, int64_t heads) {
  return {dim3(ceil_div(attention.q.rows, kTile), heads, ceil_div(attention.head_size, kMaxChunks * kChunk)),
          dim3(kTileThreads)};
}

// A head's columns from this block's slice on.
template <int kChunks>
__device__ Tensor own_slice_of(Tensor head) {
  if constexpr (kChunks < kMaxChunks) return head;
  const int first = blockIdx.z * kMaxChunks * kChunk;
  head.data = static_cast<char*>(head.data) + first * (head.dtype == DType::f32 ? 4 : 2);
  head.cols -= first;
  return head;
}

// Whether this thread writes what its group's queries have one of in each head.
inline __device__ bool writes_statistics() { return lane_across() == 0 && blockIdx.z == 0; }

// Element [i][j] of a thread tile of dot products pairs these two tokens of the tiles.
inline __device__ int thread_row(int i) { return lane_group() * 4 + i; }
inline __device__ int thread_token(int j) { return j * kLanesAcross + lane_across(); }

template <int kWidth>
__device__ void stage_packs(SharedTile& tile, const Tokens& tokens, int chunk) {
  constexpr int kPacksAcross = kChunk / kWidth;
  const int col = threadIdx.x % kPacksAcross * kWidth;
  if (chunk * kChunk + col >= tokens.head.cols) return;
#pragma unroll 1
  for (int row = threadIdx.x / kPacksAcross; row < kTile; row += kTileThreads / kPacksAcross) {
    Floats<kWidth> pack = {};
    if (tokens.first + row < tokens.end) pack = load<kWidth>(tokens.head, tokens.first + row, chunk * kChunk + col);
#pragma unroll
    for (int i = 0; i < kWidth; i += 4) tile[row][(col + i) / 4] = {pack[i], pack[i + 1], pack[i + 2], pack[i + 3]};
  }
}

// Leaves the columns past the end of the head undefined.
inline __device__ void stage(SharedTile& tile, const Tokens& tokens, int chunk) {
  if (tokens.head.dtype == DType::f32) return stage_packs<4>(tile, tokens, chunk);
  stage_packs<8>(tile, tokens, chunk);
}

// Every thread of the block makes the same calls.
class BlockGemm {
 public:
  // a b^T: the dot product of each token of `a` with each token of `b`.
  __device__ ThreadTile dot_products(const Tokens& a, const Tokens& b) {
    const int head_size = static_cast<int>(a.head.cols);
    ThreadTile result;
#pragma unroll 1
    for (int chunk = 0; chunk * kChunk < head_size; ++chunk) {
      __syncthreads();
      stage(left_, a, chunk);
      stage(right_, b, chunk);
      __syncthreads();
      const int packs = min(kChunk, head_size - chunk * kChunk) / 4;
#pragma unroll 1
      for (int pack = 0; pack < packs; ++pack) add_dot_products(result, pack);
    }
    return result;
  }

  // acc += weights b, for `weights` laid out like dot products. acc[chunk][i] is the pack at own_col(chunk).
  template <int kChunks>
  __device__ void add_weighted_tokens(ThreadTile (&acc)[kChunks], const ThreadTile& weights, Tokens b) {
    b.head = own_slice_of<kChunks>(b.head);
    const int packs = (min(kTile, b.end - b.first) + 3) / 4;
#pragma unroll
    for (int chunk = 0; chunk < kChunks; ++chunk) {
      __syncthreads();
      if (chunk == 0) stage_weights(weights);
      stage(right_, b, chunk);
      __syncthreads();
      if (own_col(chunk) >= b.head.cols) continue;
#pragma unroll 1
      for (int pack = 0; pack < packs; ++pack) add_four_tokens(acc[chunk], pack);
    }
  }

 private:
  __device__ void add_dot_products(ThreadTile& result, int pack) const {
    ThreadTile a;
#pragma unroll
    for (int i = 0; i < 4; ++i) a[i] = left_[thread_row(i)][pack];
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      const Floats<4> b = right_[thread_token(j)][pack];
#pragma unroll
      for (int n = 0; n < 16; ++n) result[n % 4][j] += a[n % 4][n / 4] * b[n / 4];
    }
  }

  __device__ void stage_weights(const ThreadTile& weights) {
#pragma unroll
    for (int n = 0; n < 16; ++n) {
      const int token = thread_token(n % 4);
      left_[thread_row(n / 4)][token / 4][token % 4] = weights[n / 4][n % 4];
    }
  }

  __device__ void add_four_tokens(ThreadTile& acc, int pack) const {
    ThreadTile weights;
#pragma unroll
    for (int i = 0; i < 4; ++i) weights[i] = left_[thread_row(i)][pack];
#pragma unroll
    for (int token = 0; token < 4; ++token) {
      const Floats<4> b = right_[pack * 4 + token][lane_across()];
#pragma unroll
      for (int i = 0; i < 4; ++i) acc[i] = acc[i] + weights[i][token] * b;
    }
  }

  SharedTile left_;
  SharedTile right_;
};

// Dot products of queries and keys, through the soft cap if there is one.
inline __device__ ThreadTile with_cap(const Heads& heads, ThreadTile dots) {
  if (!heads.is_capped()) return dots;
#pragma unroll
  for (int i = 0; i < 4; ++i) dots[i] = map([&](float dot) { return heads.capped(dot); }, dots[i]);
  return dots;
}

// Writes row i of each thread tile, times `scale`, to token `first + thread_row(i)` of `head` if there is one.
template <int kChunks>
__device__ void store_row(const Tensor& head, int first, int i, float scale, const ThreadTile (&acc)[kChunks]) {
  if (first + thread_row(i) >= head.rows) return;
#pragma unroll
  for (int chunk = 0; chunk < kChunks; ++chunk)
    store(own_slice_of<kChunks>(head), first + thread_row(i), own_col(chunk), scale * acc[chunk][i]);
}

}  // namespace finetune::cuda
