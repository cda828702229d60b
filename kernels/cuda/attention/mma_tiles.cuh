// What attention on tensor cores and its backward pass are made of.
//
// A block owns a tile of tokens, and each of its warps keeps a warp tile of 16 of them in registers. The tokens that
// they are paired with pass through shared memory in stages, two tensors at a time, and the next stage is on its way
// while this one is multiplied in steps of up to 32.
//
// A head too wide for one warp's registers is cut into slices, with a warp for each. Those warps add up their parts of
// the dot products, and each then finds the same weights and applies them to its own slice.
#pragma once

#include <utility>

#include "cuda/attention/head.cuh"
#include "cuda/attention/mma.cuh"

// Before Turing the kernels are only traps, which leaves the functions that they would call unused.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 750
#pragma nv_diag_suppress declared_but_not_referenced
#endif

namespace finetune::cuda {

constexpr int kWarpTokens = 16;
// The columns that a warp has the registers for.
constexpr int kMaxWarpCols = 128;
// What the registers allow. Left to guess, ptxas sometimes spills to make room for one more block.
constexpr int kMinWarpsPerSm = 8;
constexpr float kLog2E = 1.4426950408889634F;
constexpr float kLn2 = 0.6931471805599453F;

// From Ampere on, shared memory allows twice the tile, which halves the reads from global memory and the barriers.
struct Tiling {
  __host__ __device__ constexpr Tiling(int architecture, int slices)
      : warps(architecture >= kAmpere || slices > 1 ? 8 : 4),
        buffers(architecture >= kAmpere ? 2 : 1),
        tokens(warps / slices * kWarpTokens) {}

  int warps;
  // Before Ampere the next stage waits in registers, because a second buffer would leave room for too few blocks.
  int buffers;
  int tokens;  // that a block owns
};

template <DType kChosenType, int kHeadSize>
struct HeadFormat {
  static constexpr DType kType = kChosenType;
  static constexpr int kSlices = (kHeadSize + kMaxWarpCols - 1) / kMaxWarpCols;
  static constexpr int kCols = kHeadSize / kSlices;
  // Where it is false a kernel is only a trap, which `suits_tensor_cores` keeps from being launched.
  static constexpr bool kCompiled = kArchitecture >= (kType == DType::f16 ? kTuring : kAmpere);

  // The rest is for device code, which knows its architecture.
  static constexpr int kWarps = Tiling(kArchitecture, kSlices).warps;
  static constexpr int kBuffers = Tiling(kArchitecture, kSlices).buffers;
  static constexpr int kTileTokens = Tiling(kArchitecture, kSlices).tokens;
  // Each warp fetches a warp tile of one of the two tensors.
  static constexpr int kStageTokens = kTileTokens / 2;
  static constexpr int kStep = kStageTokens > kWarpTokens ? 2 * kWarpTokens : kWarpTokens;
  static constexpr int kThreads = kWarps * kWarp;
  static constexpr int kMinBlocksPerSm = kMinWarpsPerSm / kWarps;

  // Neighbouring warps have the slices of the same tokens.
  static __device__ int own_slice() { return threadIdx.x / kWarp % kSlices; }
  static __device__ int own_first_token() { return threadIdx.x / kWarp / kSlices * kWarpTokens; }
  // Whether this lane writes what its two queries have one of in each head.
  static __device__ bool writes_statistics() { return accumulator_col() == 0 && own_slice() == 0; }
  // Warps that share a head meet at the block's barriers within a step, so none may skip one.
  static constexpr bool kSkipsSteps = kSlices == 1;
};

using TensorCoreHeadSizes = std::integer_sequence<int, 64, 80, 96, 128, 256, 512>;

// Calls use(HeadFormat<...>{}) for a 16-bit attention, and returns whether there is one for its head size.
template <class Use>
bool with_head_format(const Attention& attention, Use use) {
  const auto with_size = [&]<int kHeadSize>() {
    if (attention.head_size != kHeadSize) return false;
    if (attention.q.dtype == DType::f16) {
      use(HeadFormat<DType::f16, kHeadSize>{});
    } else {
      use(HeadFormat<DType::bf16, kHeadSize>{});
    }
    return true;
  };
  return [&]<int... kSizes>(std::integer_sequence<int, kSizes...>) {
    return (with_size.template operator()<kSizes>() || ...);
  }
  (TensorCoreHeadSizes{});
}

// This warp's slice of one head of a 16-bit tensor whose rows start on 16 bytes, in chunks of that size. With a stride
// of 32 bits, an address takes one multiply-add.
template <class Format>
struct HeadChunks {
  __device__ HeadChunks(const Heads& heads, const Tensor& tensor, int head)
      : data(static_cast<uint4*>(tensor.data) + head * (heads.all.head_size / 8)),
        stride_bytes(static_cast<uint32_t>(2 * tensor.stride)) {}

  __device__ uint4* at(uint32_t token, int chunk) const {
    uint4* in_first_row = data + (Format::own_slice() * (Format::kCols / 8) + chunk);
    return reinterpret_cast<uint4*>(reinterpret_cast<char*>(in_first_row) + uint64_t{token} * stride_bytes);
  }

  uint4* data;
  uint32_t stride_bytes;
};

// A row has an odd number of chunks, so the eight rows that ldmatrix reads together cover all the banks.
template <int kCols>
using WarpTile = uint4[kWarpTokens][kCols / 8 + 1];

// The block's shared memory. The buffers of the stages come first.
template <int kCols>
__device__ WarpTile<kCols>* shared_tiles() {
  extern __shared__ uint4 dynamic_shared[];
  return reinterpret_cast<WarpTile<kCols>*>(dynamic_shared);
}

// A block for each tile in each of `heads`, with shared memory for the stages and for `kept` more tiles a warp.
template <class Format>
Grid mma_grid(const CardLimits& card, int64_t tokens, int64_t heads, int kept = 0) {
  const Tiling tiling(card.architecture, Format::kSlices);
  return {dim3(ceil_div(tokens, tiling.tokens), heads), dim3(tiling.warps * kWarp),
          (tiling.buffers + kept) * tiling.warps * static_cast<int>(sizeof(WarpTile<Format::kCols>))};
}

// Calls visit(i, row, chunk) for this lane's share of a warp tile. Eight neighbouring lanes take 128 bytes of one row,
// or, past the first 64 columns of a head of 80 or 96, what is left of every second or fourth row. Either way they
// cover all the banks.
template <int kCols, class Visit>
__device__ void for_each_own_chunk(Visit visit) {
  static_assert(kCols % 64 == 0 || kCols % 64 == 16 || kCols % 64 == 32);
  const int lane = own_lane();
#pragma unroll
  for (int i = 0; i < kCols / 64 * 4; ++i) visit(i, i % 4 * 4 + lane / 8, i / 4 * 8 + lane % 8);
  if constexpr (kCols % 64 == 16) {
    visit(kCols / 16 - 1, lane / 16 * 8 + lane / 8 % 2 + lane % 8 / 2 * 2, kCols / 8 - 2 + lane % 2);
  } else if constexpr (kCols % 64 == 32) {
#pragma unroll
    for (int i = 0; i < 2; ++i)
      visit(kCols / 16 - 2 + i, 8 * i + lane / 8 + lane % 8 / 4 * 4, kCols / 8 - 4 + lane % 4);
  }
}

// The 16 x 16 elements from column 16 * `fragment` on, as a left operand lies.
template <int kCols>
__device__ const uint4* own_row_by_columns(const WarpTile<kCols>& warp_tile, int fragment) {
  return &warp_tile[own_lane() % 16][2 * fragment + own_lane() / 16];
}

// A warp tile as the left operand of a GEMM, and as its accumulators.
template <int kCols>
using WarpFragments = Fragment[kCols / 16];
template <int kCols>
using WarpAccumulators = Accumulator[kCols / 8];
// A number for each pair of a token of the warp tile and a token of the step.
template <class Format>
using Scores = Accumulator[Format::kStep / 8];

// Calls visit(n, i, half, token) for this lane's scores: element [n][i] is of accumulator_row(half) and `token` of the
// step.
template <class Format, class Visit>
__device__ void for_each_own_score(Visit visit) {
#pragma unroll
  for (int n = 0; n < Format::kStep / 8; ++n) {
#pragma unroll
    for (int i = 0; i < 4; ++i) visit(n, i, i / 2, 8 * n + accumulator_col() + i % 2);
  }
}

// A left operand that stays in shared memory, for a kernel with no registers to spare.
template <class Format>
struct SharedFragments {
  static constexpr int kCols = Format::kCols;

  // Reads the warp tile from token `first` on.
  __device__ void fill(const HeadChunks<Format>& head, int first, int end) const {
    for_each_own_chunk<kCols>(
        [&](int, int row, int chunk) { tile[row][chunk] = __ldg(head.at(min(first + row, end - 1), chunk)); });
    __syncwarp();
  }
  __device__ Fragment operator[](int fragment) const { return ldmatrix(own_row_by_columns<kCols>(tile, fragment)); }

  WarpTile<kCols>& tile;
};

// Where the warps that share a head leave their parts of a sum.
template <class Format>
using SliceParts = Accumulator[Format::kWarps][Format::kStep / 8][kWarp];

template <class Format>
__device__ SliceParts<Format>& slice_parts() {
  __shared__ SliceParts<Format> parts;
  return parts;
}

// Turns this warp's parts into sums over the whole head, with the same bits in each slice's warp. It is a barrier, and
// another must come between two calls.
template <class Format, int kCount>
__device__ void add_other_slices(Accumulator (&sums)[kCount]) {
  static_assert(Format::kSlices == 2 || Format::kSlices == 4);
  const auto part = [](int other, int n) -> Accumulator& {
    return slice_parts<Format>()[own_warp() ^ other][n][own_lane()];
  };
#pragma unroll
  for (int n = 0; n < kCount; ++n) part(0, n) = sums[n];
  __syncthreads();
#pragma unroll
  for (int n = 0; n < kCount; ++n) {
    sums[n] = sums[n] + part(1, n);
    if constexpr (Format::kSlices == 4) sums[n] = sums[n] + (part(2, n) + part(3, n));
  }
}

// Takes dot products of queries and keys through the soft cap, if there is one.
template <class Format>
__device__ void apply_cap(Scores<Format>& dots, const Heads& heads) {
  if (!heads.is_capped()) return;
  for_each_own_score<Format>([&](int n, int i, int, int) { dots[n][i] = heads.capped(dots[n][i]); });
}

// The two tensors of a stage.
enum class Side { left, right };

// Every thread of the block makes the same calls, except to the GEMMs if it may skip steps. Where a range of tokens
// ends early, its last token stands in for the missing ones, so the caller must give those no weight.
template <class Format>
class WarpGemm {
  static constexpr DType kType = Format::kType;
  static constexpr int kCols = Format::kCols;
  static constexpr int kStep = Format::kStep;
  static constexpr int kTilesInStep = kStep / kWarpTokens;
  static constexpr bool kAsynchronous = Format::kBuffers > 1;
  static constexpr int kWarpsPerSide = Format::kWarps / 2;

 public:
  // Starts to fetch a stage.
  __device__ void request(const HeadChunks<Format>& left, const HeadChunks<Format>& right, int first, int end) {
    const HeadChunks<Format> side = own_warp() < kWarpsPerSide ? left : right;
    for_each_own_chunk<kCols>([&](int i, int row, int chunk) {
      const uint4* source =
          side.at(min(first + own_warp() % kWarpsPerSide / Format::kSlices * kWarpTokens + row, end - 1), chunk);
      if constexpr (kAsynchronous) {
        cp_async(&tile_in(buffer_ ^ 1, own_warp())[row][chunk], source);
      } else {
        waiting_[i] = __ldg(source);
      }
    });
  }

  // Makes the stage last requested the one that the GEMMs see. It is also a barrier.
  __device__ void receive() {
    if constexpr (kAsynchronous) {
      cp_async_wait();
      buffer_ ^= 1;
    } else {
      __syncthreads();
      for_each_own_chunk<kCols>([&](int i, int row, int chunk) { own_warp_tile()[row][chunk] = waiting_[i]; });
    }
    __syncthreads();
  }

  // Calls visit(its first token in the stage) for each step, with the GEMMs set to that step.
  template <class Visit>
  __device__ void for_each_step(Visit visit) {
#pragma unroll 1
    for (step_ = 0; step_ < Format::kStageTokens / kStep; ++step_) visit(step_ * kStep);
  }

  // Reads this warp's tile, from token `first` on. Only before the first `receive`.
  __device__ void load(WarpFragments<kCols>& fragments, const HeadChunks<Format>& head, int first, int end) {
    const SharedFragments<Format> staged{own_warp_tile()};
    staged.fill(head, first, end);
#pragma unroll
    for (int fragment = 0; fragment < kCols / 16; ++fragment) fragments[fragment] = staged[fragment];
    __syncwarp();
  }

  // Writes this warp's tile, each of a lane's two rows times its scale. Only after the last GEMM.
  __device__ void store(const HeadChunks<Format>& head, int first, int end, const WarpAccumulators<kCols>& acc,
                        Floats<2> scales) {
    __syncthreads();
#pragma unroll
    for (int n = 0; n < kCols / 4; ++n) {
      const int chunk = n / 2;
      const int half = n % 2;
      reinterpret_cast<uint32_t*>(&own_warp_tile()[accumulator_row(half)][chunk])[accumulator_col() / 2] =
          narrow_pair<kType>(scales[half] * acc[chunk][2 * half], scales[half] * acc[chunk][2 * half + 1]);
    }
    __syncwarp();
    for_each_own_chunk<kCols>([&](int, int row, int chunk) {
      if (first + row < end) *head.at(first + row, chunk) = own_warp_tile()[row][chunk];
    });
  }

  // Adds warp_tile side^T, the dot product of each token of the warp tile with each token of the step, to `dots`, which
  // start at zero. In a step, the left side comes first.
  template <class Fragments>
  __device__ void add_dot_products(Scores<Format>& dots, const Fragments& warp_tile, Side side) const {
    const int lane = own_lane();
#pragma unroll
    for (int fragment = 0; fragment < kCols / 16; ++fragment) {
      const Fragment a = warp_tile[fragment];
#pragma unroll
      for (int part = 0; part < kTilesInStep; ++part) {
        const Fragment b = ldmatrix(&warp_tile_of(side, part)[lane / 16 * 8 + lane % 8][2 * fragment + lane / 8 % 2]);
        mma<kType>(dots[2 * part], a, b[0], b[1]);
        mma<kType>(dots[2 * part + 1], a, b[2], b[3]);
      }
    }
    if constexpr (Format::kSlices > 1) {
      static_assert(Format::kStageTokens == kStep, "`receive` is the barrier before the left side's sum");
      if (side == Side::right) __syncthreads();
      add_other_slices<Format>(dots);
    }
  }

  // acc += weights side, with the weights rounded to 16 bits. They already lie in the lanes that need them.
  __device__ void add_weighted_tokens(WarpAccumulators<kCols>& acc, const Scores<Format>& weights, Side side) const {
#pragma unroll
    for (int part = 0; part < kTilesInStep; ++part) {
      Fragment a;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const Accumulator& tiles = weights[2 * part + i / 2];
        a[i] = narrow_pair<kType>(tiles[i % 2 * 2], tiles[i % 2 * 2 + 1]);
      }
#pragma unroll
      for (int fragment = 0; fragment < kCols / 16; ++fragment) {
        const Fragment b = ldmatrix_trans(own_row_by_columns<kCols>(warp_tile_of(side, part), fragment));
        mma<kType>(acc[2 * fragment], a, b[0], b[1]);
        mma<kType>(acc[2 * fragment + 1], a, b[2], b[3]);
      }
    }
  }

 private:
  static __device__ WarpTile<kCols>& tile_in(int buffer, int index) {
    return shared_tiles<kCols>()[buffer * Format::kWarps + index];
  }
  __device__ WarpTile<kCols>& own_warp_tile() const { return tile_in(buffer_, own_warp()); }
  __device__ const WarpTile<kCols>& warp_tile_of(Side side, int part) const {
    return tile_in(buffer_, (side == Side::left ? 0 : kWarpsPerSide) + (kTilesInStep * step_ + part) * Format::kSlices +
                                Format::own_slice());
  }

  int buffer_ = 0;
  int step_ = 0;
  uint4 waiting_[kCols / 16];
};

// This warp's part of a block's tile of queries, and which of a step's keys they see.
template <class Format>
class QueryWarpTile {
  static constexpr int kStep = Format::kStep;

 public:
  __device__ QueryWarpTile(const Heads& heads, const QueryTile& tile)
      : first(tile.first + Format::own_first_token()),
        queries_{{heads, first + accumulator_row(0), tile.head}, {heads, first + accumulator_row(1), tile.head}},
        first_own_key_(heads.own_key(first)),
        earliest_key_(first < heads.queries ? heads.first_key(first) : tile.key_end),
        earliest_common_key_(heads.first_key(min(first + kWarpTokens, heads.queries) - 1)),
        drops_(heads.all.dropout.probability > 0) {}

  // All of these take the step's first key.
  __device__ bool skips(int key) const {
    return Format::kSkipsSteps && (key + kStep <= earliest_key_ || key >= first_own_key_ + kWarpTokens);
  }

  __device__ void apply_mask(Scores<Format>& dots, int key) const {
    if (key >= earliest_common_key_ && key + kStep - 1 <= first_own_key_) return;
    for_each_own_score<Format>([&](int n, int i, int half, int token) {
      if (!queries_[half].sees(key + token)) dots[n][i] = -INFINITY;
    });
  }

  __device__ void apply_dropout(Scores<Format>& pairs, int key) const {
    if (!drops_) return;
    for_each_own_score<Format>(
        [&](int n, int i, int half, int token) { pairs[n][i] *= queries_[half].drawn_dropout_factor(key + token); });
  }

  const int first;

 private:
  Query queries_[2];
  int first_own_key_, earliest_key_, earliest_common_key_;
  bool drops_;
};

}  // namespace finetune::cuda
