// What the kernels of the gated delta rule share. backend/delta_rule_math.hpp has the formulas and their names.
#pragma once

#include "backend/delta_rule_math.hpp"
#include "cuda/recurrence/fragments.cuh"

namespace finetune::cuda::recurrence {

constexpr int kMaxKeyTiles = kMaxDeltaHeadSize / kSide;
// On one multiprocessor. Left to itself, ptxas aims for more and spills.
constexpr int kMinBlocks = 2;

// A rule with the quotients that its kernels would each work out.
struct SizedRule : DeltaRule {
  explicit SizedRule(const DeltaRule& rule)
      : DeltaRule(rule),
        value_cols(static_cast<int>(rule.value_size())),
        group(static_cast<int>(rule.heads() / rule.key_heads())),
        key_tiles(static_cast<int>(ceil_div(key_size, kSide))),
        value_tiles(static_cast<int>(ceil_div(value_cols, kSide))),
        query_length(1 / std::sqrt(static_cast<float>(key_size))) {}

  int value_cols;  // of one head
  int group;       // the value heads that share a key head
  int key_tiles, value_tiles;
  float query_length;
};

// What a chunk's tokens are to the state, as it lies in the scratch space. The scans read q and k unscaled, so the
// factors have their scales in them.
struct Terms {
  Floats<4> inverse[kSide][kPacks];  // of I + A
  Floats<4> scores[kSide][kPacks];   // M
  float step[kSide];
  float kept[kSide];
  float query_kept[kSide], key_kept[kSide], key_lasting[kSide];
};
static_assert(sizeof(Terms) <= DeltaRuleScratch::kTermRows * kSide * sizeof(float));

inline __device__ Fragment load_tile(const Floats<4> (&tile)[kSide][kPacks]) {
  return {{tile[fragment_row()][fragment_pack()], tile[fragment_row() + 1][fragment_pack()]}};
}

// One chunk of value head blockIdx.y.
struct ChunkOfHead {
  const SizedRule& rule;
  int64_t index;

  __device__ int64_t first() const { return index * kSide; }
  __device__ int64_t count() const { return min(int64_t{kSide}, rule.tokens() - first()); }
  __device__ Strip of_head(const Tensor& all, int64_t head, int64_t size) const {
    return {all, first(), count(), head * size, size};
  }
  __device__ Strip queries() const { return of_head(rule.q, blockIdx.y / rule.group, rule.key_size); }
  __device__ Strip keys() const { return of_head(rule.k, blockIdx.y / rule.group, rule.key_size); }
  // Of a tensor shaped like v.
  __device__ Strip values(const Tensor& all) const { return of_head(all, blockIdx.y, rule.value_cols); }
  // The rows of a key tile, in a tensor with a state for each head of each chunk.
  __device__ Strip state(const Tensor& all, int key_tile) const {
    return {all, number() * rule.key_size + key_tile * kSide, rule.key_size - key_tile * kSide, 0, rule.value_cols};
  }
  __device__ Terms& terms(const DeltaRuleScratch& scratch) const {
    return *reinterpret_cast<Terms*>(address_of<float>(scratch.terms, number() * DeltaRuleScratch::kTermRows, 0));
  }

 private:
  __device__ int64_t number() const { return index * rule.heads() + blockIdx.y; }
};

inline __device__ float load_one(const Tensor& tensor, int64_t row, int64_t col) {
  return load<4>({tensor.data, tensor.dtype, tensor.rows, col + 1, tensor.stride}, row, col)[0];
}

// A square in shared memory that one warp works on, with a lane for each row or for each column.
using Square = float[kSide][kSide + 1];

inline __device__ void put_square(Square& square, const Fragment& values) {
#pragma unroll
  for (int n = 0; n < 8; ++n) square[fragment_row() + n / 4][fragment_pack() * 4 + n % 4] = values.rows[n / 4][n % 4];
}

// A chunk's rates and the products of its decay factors, in shared memory.
struct alignas(16) Decays {
  // For the whole block, and a barrier. Returns the rates of the token of each lane in the first warp.
  __device__ DeltaRates fill(const ChunkOfHead& chunk) {
    DeltaRates rates;
    if (const int token = threadIdx.x; token < kSide) {
      const SizedRule& rule = chunk.rule;
      if (const int64_t row = chunk.first() + token; row < rule.tokens()) {
        rates = {load_one(rule.step, row, blockIdx.y),
                 load_one(rule.decay, row, blockIdx.y) + element<float>(rule.decay_bias, blockIdx.y),
                 element<float>(rule.log_rate, blockIdx.y), element<int32_t>(rule.positions, row) == 0};
      }
      float since_start = 1;
      float since_token = 0;
#pragma unroll 4
      for (int i = 0; i < kSide; ++i) {
        const float factor = __shfl_sync(0xffffffffU, rates.factor, i);
        if (i <= token) since_start *= factor;
        between[i][token] = since_token = i == token ? 1 : factor * since_token;
      }
      step[token] = rates.step;
      kept[token] = since_start;
      lasting[token] = since_token;
    }
    __syncthreads();
    return rates;
  }

  // What turns Q K^T into M, and K K^T into A.
  __device__ Fragment for_queries() const {
    return tabulate([&](int i, int j) { return between[i][j]; });
  }
  __device__ Fragment for_keys() const {
    return tabulate([&](int i, int j) { return j < i ? step[i] * between[i][j] : 0; });
  }

  float step[kSide], kept[kSide], lasting[kSide];
  Square between;  // D
};

// A chunk's Q K^T and K K^T, and what scaled its queries and keys.
struct Scores {
  __device__ Scores(const ChunkOfHead& chunk, TileProducts& product) {
    const auto scales_of = [&](const Strip& vectors) {
      Fragment squares;
#pragma unroll 1
      for (int tile = 0; tile < chunk.rule.key_tiles; ++tile) {
        const Fragment values = vectors.load(tile);
        squares = squares + values * values;
      }
      return map(inverse_length, sum_across(partial_sums(squares)));
    };
    query_scales = chunk.rule.query_length * scales_of(chunk.queries());
    key_scales = scales_of(chunk.keys());
#pragma unroll 1
    for (int tile = 0; tile < chunk.rule.key_tiles; ++tile) {
      const Fragment k = key_scales * chunk.keys().load(tile);
      of_queries = product(query_scales * chunk.queries().load(tile), Transposed{k}, of_queries);
      of_keys = product(k, Transposed{k}, of_keys);
    }
  }

  RowValues query_scales, key_scales;
  Fragment of_queries, of_keys;
};

// A block's columns of its head's state, or of its gradient: value tile blockIdx.x, in registers.
struct StateColumns {
  // Calls visit(key tile, its fragment) for those that the head has.
  template <class Visit>
  __device__ void for_each(const SizedRule& rule, Visit visit) {
#pragma unroll
    for (int tile = 0; tile < kMaxKeyTiles; ++tile) {
      if (tile < rule.key_tiles) visit(tile, tiles[tile]);
    }
  }
  // A tensor with one state for each head is that of chunk 0. An absent one reads as zero and takes nothing.
  __device__ void load(const Tensor& all, const ChunkOfHead& chunk) {
    for_each(chunk.rule, [&](int tile, Fragment& values) { values = chunk.state(all, tile).load(blockIdx.x); });
  }
  __device__ void store(const Tensor& all, const ChunkOfHead& chunk) {
    for_each(chunk.rule, [&](int tile, Fragment& values) { chunk.state(all, tile).store(blockIdx.x, values); });
  }

  Fragment tiles[kMaxKeyTiles];
};

// A chunk's queries or keys, all asked for before any is needed.
struct KeyTiles {
  __device__ KeyTiles(const Strip& vectors) {
#pragma unroll
    for (int tile = 0; tile < kMaxKeyTiles; ++tile) {
      if (tile * kSide < vectors.cols) tiles[tile] = vectors.load(tile);
    }
  }
  __device__ const Fragment& operator[](int tile) const { return tiles[tile]; }

  Fragment tiles[kMaxKeyTiles];
};

// Blocks for each chunk of each head, and for each value tile of each head.
inline Grid chunk_grid(const SizedRule& rule) { return {dim3(rule.chunks(), rule.heads()), dim3(kThreads)}; }
inline Grid scan_grid(const SizedRule& rule) { return {dim3(rule.value_tiles, rule.heads()), dim3(kThreads)}; }

// The forward pass. It also fills the scratch space's `states` and `deltas` if those are present.
void scan_forwards(cudaStream_t stream, Tensor out, Tensor last_state, const DeltaRuleScratch& scratch,
                   const SizedRule& rule);

}  // namespace finetune::cuda::recurrence
