// What attention on tensor cores and its backward pass are made of.
//
// A block owns a tile of tokens, and each of its warps keeps a warp tile of 16 of them in registers. The tokens that
// they are paired with pass through shared memory in stages, two tensors at a time, and the next stage is on its way
// while this one is multiplied in steps of 32.
#pragma once

#include "cuda/attention/head.cuh"
#include "cuda/attention/mma.cuh"

// Before Turing the kernels are only traps, which leaves the functions that they would call unused.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 750
#pragma nv_diag_suppress declared_but_not_referenced
#endif

namespace finetune::cuda {

constexpr int kWarpTokens = 16;
constexpr int kStep = 2 * kWarpTokens;

// From Ampere on, shared memory allows twice the tile, which halves the reads from global memory and the barriers.
struct Tiling {
  __host__ __device__ constexpr explicit Tiling(int architecture)
      : warps(architecture >= kAmpere ? 8 : 4), buffers(architecture >= kAmpere ? 2 : 1) {}

  int warps;
  // Before Ampere the next stage waits in registers, because a second buffer would leave room for too few blocks.
  int buffers;
};

constexpr int kWarpsPerBlock = Tiling(kArchitecture).warps;
constexpr int kBuffers = Tiling(kArchitecture).buffers;
constexpr int kMmaThreads = kWarpsPerBlock * kWarp;
constexpr int kMmaTile = kWarpsPerBlock * kWarpTokens;
// Each warp fetches a warp tile of one of the two tensors.
constexpr int kStageTokens = kMmaTile / 2;
// What the registers allow. Left to guess, ptxas sometimes spills to make room for one more block.
constexpr int kMinWarpsPerSm = 8;
constexpr int kMinBlocksPerSm = kMinWarpsPerSm / kWarpsPerBlock;
constexpr float kLog2E = 1.4426950408889634F;
constexpr float kLn2 = 0.6931471805599453F;

// One head of a 16-bit tensor whose rows start on 16 bytes, in chunks of that size. With a stride of 32 bits, an
// address takes one multiply-add.
struct HeadChunks {
  __device__ HeadChunks(const Heads& heads, const Tensor& tensor, int head)
      : data(static_cast<uint4*>(tensor.data) + head * (heads.all.head_size / 8)),
        stride_bytes(static_cast<uint32_t>(2 * tensor.stride)) {}

  __device__ uint4* at(uint32_t token, int chunk) const {
    return reinterpret_cast<uint4*>(reinterpret_cast<char*>(data + chunk) + uint64_t{token} * stride_bytes);
  }

  uint4* data;
  uint32_t stride_bytes;
};

// A row has an odd number of chunks, so the eight rows that ldmatrix reads together cover all the banks.
template <int kSize>
using WarpTile = uint4[kWarpTokens][kSize / 8 + 1];

// The block's shared memory. The buffers of the stages come first.
template <int kSize>
__device__ WarpTile<kSize>* shared_tiles() {
  extern __shared__ uint4 dynamic_shared[];
  return reinterpret_cast<WarpTile<kSize>*>(dynamic_shared);
}

// A block for each tile in each of `heads`, with shared memory for the stages and for `kept` more tiles a warp.
template <int kSize>
Grid mma_grid(const CardLimits& card, int64_t tokens, int64_t heads, int kept = 0) {
  const Tiling tiling(card.architecture);
  return {dim3(ceil_div(tokens, tiling.warps * kWarpTokens), heads), dim3(tiling.warps * kWarp),
          (tiling.buffers + kept) * tiling.warps * static_cast<int>(sizeof(WarpTile<kSize>))};
}

// Calls visit(i, row, chunk) for this lane's share of a warp tile. Eight neighbouring lanes take 128 bytes of one row,
// or, in the last 16 columns of a head of 80, 32 bytes of every other row. Either way they cover all the banks.
template <int kSize, class Visit>
__device__ void for_each_own_chunk(Visit visit) {
  static_assert(kSize % 64 == 0 || kSize % 64 == 16);
  const int lane = own_lane();
#pragma unroll
  for (int i = 0; i < kSize / 64 * 4; ++i) visit(i, i % 4 * 4 + lane / 8, i / 4 * 8 + lane % 8);
  if constexpr (kSize % 64 != 0) {
    visit(kSize / 16 - 1, lane / 16 * 8 + lane / 8 % 2 + lane % 8 / 2 * 2, kSize / 8 - 2 + lane % 2);
  }
}

// The 16 x 16 elements from column 16 * `slice` on, as a left operand lies.
template <int kSize>
__device__ const uint4* own_row_by_columns(const WarpTile<kSize>& warp_tile, int slice) {
  return &warp_tile[own_lane() % 16][2 * slice + own_lane() / 16];
}

// A warp tile as the left operand of a GEMM, and as its accumulators.
template <int kSize>
using WarpFragments = Fragment[kSize / 16];
template <int kSize>
using WarpAccumulators = Accumulator[kSize / 8];
// A number for each pair of a token of the warp tile and a token of the step.
using Scores = Accumulator[kStep / 8];

// Calls visit(n, i, half, token) for this lane's scores: element [n][i] is of accumulator_row(half) and `token` of the
// step.
template <class Visit>
__device__ void for_each_own_score(Visit visit) {
#pragma unroll
  for (int n = 0; n < kStep / 8; ++n) {
#pragma unroll
    for (int i = 0; i < 4; ++i) visit(n, i, i / 2, 8 * n + accumulator_col() + i % 2);
  }
}

// A left operand that stays in shared memory, for a kernel with no registers to spare.
template <int kSize>
struct SharedFragments {
  // Reads the warp tile from token `first` on.
  __device__ void fill(const HeadChunks& head, int first, int end) const {
    for_each_own_chunk<kSize>(
        [&](int, int row, int chunk) { tile[row][chunk] = __ldg(head.at(min(first + row, end - 1), chunk)); });
    __syncwarp();
  }
  __device__ Fragment operator[](int slice) const { return ldmatrix(own_row_by_columns<kSize>(tile, slice)); }

  WarpTile<kSize>& tile;
};

// The two tensors of a stage.
enum class Side { left, right };

// Every thread of the block makes the same calls, except to the GEMMs. Where a range of tokens ends early, its
// last token stands in for the missing ones, so the caller must give those no weight.
template <DType kType, int kSize>
class WarpGemm {
  static constexpr bool kAsynchronous = kBuffers > 1;
  static constexpr int kWarpsPerSide = kWarpsPerBlock / 2;

 public:
  // Starts to fetch a stage.
  __device__ void request(const HeadChunks& left, const HeadChunks& right, int first, int end) {
    const HeadChunks side = own_warp() < kWarpsPerSide ? left : right;
    for_each_own_chunk<kSize>([&](int i, int row, int chunk) {
      const uint4* source = side.at(min(first + own_warp() % kWarpsPerSide * kWarpTokens + row, end - 1), chunk);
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
      for_each_own_chunk<kSize>([&](int i, int row, int chunk) { own_warp_tile()[row][chunk] = waiting_[i]; });
    }
    __syncthreads();
  }

  // Calls visit(its first token in the stage) for each step, with the GEMMs set to that step.
  template <class Visit>
  __device__ void for_each_step(Visit visit) {
#pragma unroll 1
    for (step_ = 0; step_ < kStageTokens / kStep; ++step_) visit(step_ * kStep);
  }

  // Reads this warp's tile, from token `first` on. Only before the first `receive`.
  __device__ void load(WarpFragments<kSize>& fragments, const HeadChunks& head, int first, int end) {
    const SharedFragments<kSize> staged{own_warp_tile()};
    staged.fill(head, first, end);
#pragma unroll
    for (int slice = 0; slice < kSize / 16; ++slice) fragments[slice] = staged[slice];
    __syncwarp();
  }

  // Writes this warp's tile, each of a lane's two rows times its scale. Only after the last GEMM.
  __device__ void store(const HeadChunks& head, int first, int end, const WarpAccumulators<kSize>& acc,
                        Floats<2> scales) {
    __syncthreads();
#pragma unroll
    for (int n = 0; n < kSize / 4; ++n) {
      const int chunk = n / 2;
      const int half = n % 2;
      reinterpret_cast<uint32_t*>(&own_warp_tile()[accumulator_row(half)][chunk])[accumulator_col() / 2] =
          narrow_pair<kType>(scales[half] * acc[chunk][2 * half], scales[half] * acc[chunk][2 * half + 1]);
    }
    __syncwarp();
    for_each_own_chunk<kSize>([&](int, int row, int chunk) {
      if (first + row < end) *head.at(first + row, chunk) = own_warp_tile()[row][chunk];
    });
  }

  // dots += warp_tile side^T: the dot product of each token of the warp tile with each token of the step.
  template <class Fragments>
  __device__ void add_dot_products(Scores& dots, const Fragments& warp_tile, Side side) const {
    const int lane = own_lane();
#pragma unroll
    for (int slice = 0; slice < kSize / 16; ++slice) {
      const Fragment a = warp_tile[slice];
#pragma unroll
      for (int part = 0; part < 2; ++part) {
        const Fragment b = ldmatrix(&warp_tile_of(side, part)[lane / 16 * 8 + lane % 8][2 * slice + lane / 8 % 2]);
        mma<kType>(dots[2 * part], a, b[0], b[1]);
        mma<kType>(dots[2 * part + 1], a, b[2], b[3]);
      }
    }
  }

  // acc += weights side, with the weights rounded to 16 bits. They already lie in the lanes that need them.
  __device__ void add_weighted_tokens(WarpAccumulators<kSize>& acc, const Scores& weights, Side side) const {
#pragma unroll
    for (int part = 0; part < 2; ++part) {
      Fragment a;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const Accumulator& tiles = weights[2 * part + i / 2];
        a[i] = narrow_pair<kType>(tiles[i % 2 * 2], tiles[i % 2 * 2 + 1]);
      }
#pragma unroll
      for (int slice = 0; slice < kSize / 16; ++slice) {
        const Fragment b = ldmatrix_trans(own_row_by_columns<kSize>(warp_tile_of(side, part), slice));
        mma<kType>(acc[2 * slice], a, b[0], b[1]);
        mma<kType>(acc[2 * slice + 1], a, b[2], b[3]);
      }
    }
  }

 private:
  static __device__ WarpTile<kSize>& tile_in(int buffer, int index) {
    return shared_tiles<kSize>()[buffer * kWarpsPerBlock + index];
  }
  __device__ WarpTile<kSize>& own_warp_tile() const { return tile_in(buffer_, own_warp()); }
  __device__ const WarpTile<kSize>& warp_tile_of(Side side, int part) const {
    return tile_in(buffer_, (side == Side::left ? 0 : kWarpsPerSide) + 2 * step_ + part);
  }

  int buffer_ = 0;
  int step_ = 0;
  uint4 waiting_[kSize / 16];
};

// This warp's part of a block's tile of queries, and which of a step's keys they see.
class QueryWarpTile {
 public:
  __device__ QueryWarpTile(const Heads& heads, const QueryTile& tile)
      : first(tile.first + own_warp() * kWarpTokens),
        queries_{{heads, first + accumulator_row(0), tile.head}, {heads, first + accumulator_row(1), tile.head}},
        first_own_key_(heads.own_key(first)),
        earliest_key_(first < heads.queries ? heads.first_key(first) : tile.key_end),
        earliest_common_key_(heads.first_key(min(first + kWarpTokens, heads.queries) - 1)),
        drops_(heads.all.dropout.probability > 0) {}

  // All of these take the step's first key.
  __device__ bool sees_any(int key) const { return key + kStep > earliest_key_ && key < first_own_key_ + kWarpTokens; }

  __device__ void apply_mask(Scores& dots, int key) const {
    if (key >= earliest_common_key_ && key + kStep - 1 <= first_own_key_) return;
    for_each_own_score([&](int n, int i, int half, int token) {
      if (!queries_[half].sees(key + token)) dots[n][i] = -INFINITY;
    });
  }

  __device__ void apply_dropout(Scores& pairs, int key) const {
    if (!drops_) return;
    for_each_own_score(
        [&](int n, int i, int half, int token) { pairs[n][i] *= queries_[half].drawn_dropout_factor(key + token); });
  }

  const int first;

 private:
  Query queries_[2];
  int first_own_key_, earliest_key_, earliest_common_key_;
  bool drops_;
};

template <DType kChosenType, int kChosenSize>
struct HeadFormat {
  static constexpr DType kType = kChosenType;
  static constexpr int kSize = kChosenSize;
  // Where it is false a kernel is only a trap, which `suits_tensor_cores` keeps from being launched.
  static constexpr bool kCompiled = kArchitecture >= (kType == DType::f16 ? kTuring : kAmpere);
};

// Calls use(HeadFormat<...>{}) for an attention that suits tensor cores.
template <class Use>
void with_head_format(const Attention& attention, Use use) {
  const auto with_type = [&]<DType kType>() {
    if (attention.head_size == 64) return use(HeadFormat<kType, 64>{});
    if (attention.head_size == 80) return use(HeadFormat<kType, 80>{});
    use(HeadFormat<kType, 128>{});
  };
  if (attention.q.dtype == DType::f16) return with_type.template operator()<DType::f16>();
  with_type.template operator()<DType::bf16>();
}

}  // namespace finetune::cuda
