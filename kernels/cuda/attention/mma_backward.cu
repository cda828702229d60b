// FlashAttention's backward pass on tensor cores, in the two passes of flash_backward.cu: a block owns queries in the
// first and keys in the second, so nothing needs atomics.
#include "cuda/attention/mma_tiles.cuh"

namespace finetune::cuda {
namespace {

// The dot product of each of a lane's two rows of `a` with the same row of `b`.
template <class Format>
__device__ Floats<2> row_dots(const WarpFragments<Format::kCols>& a, const WarpFragments<Format::kCols>& b) {
  Accumulator dots[1] = {};
#pragma unroll
  for (int n = 0; n < Format::kCols / 2; ++n) {
    const int fragment = n / 8;
    const int tile = n / 2 % 4;
    dots[0][tile % 2] +=
        widen<Format::kType>(a[fragment][tile], n % 2) * widen<Format::kType>(b[fragment][tile], n % 2);
  }
  if constexpr (Format::kSlices > 1) add_other_slices<Format>(dots);
  return {reduce_lanes<Sum, kLanesInRow>(dots[0][0]), reduce_lanes<Sum, kLanesInRow>(dots[0][1])};
}

template <class Format>
__device__ void find_query_gradients(const AttentionBackward& backward, const Heads& heads) {
  WarpGemm<Format> gemms;
  const QueryTile tile(heads, Format::kTileTokens);
  const QueryWarpTile<Format> warp_tile(heads, tile);
  const HeadChunks<Format> keys(heads, heads.all.k, tile.kv_head);
  const HeadChunks<Format> values(heads, heads.all.v, tile.kv_head);
  gemms.request(keys, values, tile.first_key, tile.key_end);
  WarpFragments<Format::kCols> outs, out_gradients, queries;
  gemms.load(outs, {heads, backward.out, tile.head}, warp_tile.first, heads.queries);
  gemms.load(out_gradients, {heads, backward.out_gradient, tile.head}, warp_tile.first, heads.queries);
  const Floats<2> deltas = row_dots<Format>(outs, out_gradients);
  gemms.load(queries, {heads, heads.all.q, tile.head}, warp_tile.first, heads.queries);

  Floats<2> lse;
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int query = warp_tile.first + accumulator_row(half);
    lse[half] = kLog2E * heads.statistic(backward.lse, min(query, heads.queries - 1), tile.head);
    if (Format::writes_statistics() && query < heads.queries) heads.delta(backward, query, tile.head) = deltas[half];
  }

  WarpAccumulators<Format::kCols> acc = {};
#pragma unroll 1
  for (int stage = tile.first_key; stage < tile.key_end; stage += Format::kStageTokens) {
    gemms.receive();
    if (stage + Format::kStageTokens < tile.key_end)
      gemms.request(keys, values, stage + Format::kStageTokens, tile.key_end);
    gemms.for_each_step([&](int step) {
      const int key = stage + step;
      if (warp_tile.skips(key)) return;
      Scores<Format> dots = {};
      Scores<Format> gradients = {};  // of the weights, and then of the scores
      gemms.add_dot_products(dots, queries, Side::left);
      gemms.add_dot_products(gradients, out_gradients, Side::right);
      apply_cap<Format>(dots, heads);
      warp_tile.apply_mask(dots, key);
      warp_tile.apply_dropout(gradients, key);
      for_each_own_score<Format>([&](int n, int i, int half, int) {
        const float softmax = fast_exp2(fmaf(kLog2E * heads.score_scale, dots[n][i], -lse[half]));
        gradients[n][i] = softmax * (gradients[n][i] - deltas[half]);
      });
      if (heads.is_capped()) {
        for_each_own_score<Format>([&](int n, int i, int, int) { gradients[n][i] *= Heads::cap_slope(dots[n][i]); });
      }
      gemms.add_weighted_tokens(acc, gradients, Side::left);
    });
  }
  gemms.store({heads, backward.gradients.q, tile.head}, warp_tile.first, heads.queries, acc,
              {heads.scale, heads.scale});
}

// What the second pass needs to know of a stage's queries, in shared memory.
template <class Format>
struct alignas(16) QueryStats {
  float lse[Format::kStageTokens];  // in units of log 2. Infinite past the last query, which leaves no weight there
  float deltas[Format::kStageTokens];
  int window_left[Format::kStageTokens];
  uint64_t dropout_keys[Format::kStageTokens];
};

// One query's entry on its way there. The first threads have one each.
template <class Format>
class QueryStatsLoader {
 public:
  __device__ void request(const AttentionBackward& backward, const Heads& heads, int first, int head) {
    if (threadIdx.x >= Format::kStageTokens) return;
    const int own = first + static_cast<int>(threadIdx.x);
    const int query = min(own, heads.queries - 1);
    lse_ = own == query ? heads.statistic(backward.lse, query, head) : INFINITY;
    delta_ = heads.delta(backward, query, head);
    window_left_ = element<int32_t>(heads.all.window_left, query);
    if (heads.all.dropout.probability > 0) slot_ = element<int32_t>(heads.all.dropout.slots, query);
  }

  __device__ void enter(QueryStats<Format>& stats, const Dropout& dropout, int head) const {
    if (threadIdx.x >= Format::kStageTokens) return;
    stats.lse[threadIdx.x] = kLog2E * lse_;
    stats.deltas[threadIdx.x] = delta_;
    stats.window_left[threadIdx.x] = window_left_;
    if (dropout.probability > 0) stats.dropout_keys[threadIdx.x] = dropout_key(dropout.key, slot_, head);
  }

 private:
  float lse_ = 0;
  float delta_ = 0;
  int32_t window_left_ = 0;
  int32_t slot_ = 0;
};

// How many stages of queries, from `first_key` on, see any key of its tile. Once a query starts past those keys, so do
// all that follow. A lane tries each stage.
template <class Format>
__device__ int stages_that_see(const Heads& heads, int first_key) {
  for (int stages = 0;; stages += kWarp) {
    const int query = first_key + (stages + own_lane()) * Format::kStageTokens;
    const unsigned seeing =
        __ballot_sync(0xffffffffU, query < heads.queries && heads.first_key(query) < first_key + Format::kTileTokens);
    if (seeing != 0xffffffffU) return stages + __popc(seeing);
  }
}

// A split's part of a gradient, straight from the accumulators. Four lanes fill a sector.
template <class Format>
__device__ void store_fp32(const Tensor& head, int first, const WarpAccumulators<Format::kCols>& acc, float scale) {
#pragma unroll
  for (int n = 0; n < Format::kCols / 4; ++n) {
    const int row = first + accumulator_row(n % 2);
    const Floats<2> pair = {scale * acc[n / 2][n % 2 * 2], scale * acc[n / 2][n % 2 * 2 + 1]};
    if (row < head.rows)
      store_as<Fit::whole>(head, row, Format::own_slice() * Format::kCols + n / 2 * 8 + accumulator_col(), pair);
  }
}

// 128 columns leave too few registers for k, v and both their gradients. Where shared memory allows, k and v stay
// there. Elsewhere blockIdx.z chooses one gradient, which costs one more GEMM.
constexpr int kMaxColsInRegisters = 80;
enum class Wanted { keys, values, both };

// Here a warp tile's tokens are keys and a step's are queries.
template <Wanted kWanted, class Format>
__device__ void find_key_gradients(QueryStats<Format> (&stats_of_turn)[2], const AttentionBackward& backward,
                                   const Heads& heads) {
  constexpr int kStep = Format::kStep;
  constexpr bool kKeys = kWanted != Wanted::values;
  constexpr bool kValues = kWanted != Wanted::keys;
  constexpr bool kKeptInShared = kWanted == Wanted::both && Format::kCols > kMaxColsInRegisters;
  WarpGemm<Format> gemms;
  QueryStatsLoader<Format> loader;
  const auto request = [&](int first, int head) {
    gemms.request({heads, heads.all.q, head}, {heads, backward.out_gradient, head}, first, heads.queries);
    loader.request(backward, heads, first, head);
  };

  const KeyHeadSplit own(heads, backward.splits);
  const int tile_key = blockIdx.x * Format::kTileTokens;
  const int warp_key = tile_key + Format::own_first_token();
  const int query_end = tile_key + stages_that_see<Format>(heads, tile_key) * Format::kStageTokens;
  int next_head = own.first_head;
  int next_first = tile_key;
  request(next_first, next_head);

  WarpFragments<Format::kCols> in_registers[2];
  const auto kept = [&](Side side) {
    return SharedFragments<Format>{
        shared_tiles<Format::kCols>()[(Format::kBuffers + static_cast<int>(side)) * Format::kWarps + own_warp()]};
  };
  const auto keep = [&](Side side, const Tensor& tensor) {
    if constexpr (kKeptInShared) {
      kept(side).fill({heads, tensor, own.kv_head}, warp_key, heads.queries);
    } else {
      gemms.load(in_registers[static_cast<int>(side)], {heads, tensor, own.kv_head}, warp_key, heads.queries);
    }
  };
  const auto add_dot_products = [&](Scores<Format>& dots, Side side) {
    if constexpr (kKeptInShared) {
      gemms.add_dot_products(dots, kept(side), side);
    } else {
      gemms.add_dot_products(dots, in_registers[static_cast<int>(side)], side);
    }
  };
  keep(Side::left, heads.all.k);
  if (kKeys) keep(Side::right, heads.all.v);

  WarpAccumulators<Format::kCols> dk = {};
  WarpAccumulators<Format::kCols> dv = {};
#pragma unroll 1
  for (int turn = 0; next_head < own.head_end; turn ^= 1) {
    const int first = next_first;
    QueryStats<Format>& stats = stats_of_turn[turn];
    loader.enter(stats, heads.all.dropout, next_head);
    gemms.receive();
    next_first += Format::kStageTokens;
    if (next_first == query_end) {
      next_first = tile_key;
      ++next_head;
    }
    if (next_head < own.head_end) request(next_first, next_head);

    gemms.for_each_step([&](int step) {
      // How far the warp tile's first key lies behind the step's first query.
      const int behind = first + step - warp_key;
      if (Format::kSkipsSteps && (behind + kStep <= 0 || behind - (kWarpTokens - 1) > stats.window_left[step])) return;
      Scores<Format> weights = {};
      Scores<Format> gradients = {};  // of the weights, and then of the scores
      add_dot_products(weights, Side::left);
      if (kKeys) add_dot_products(gradients, Side::right);
      apply_cap<Format>(weights, heads);
      if (behind < kWarpTokens - 1 || behind + kStep - 1 > stats.window_left[step + kStep - 1]) {
        for_each_own_score<Format>([&](int n, int i, int half, int token) {
          const unsigned distance = behind + token - accumulator_row(half);
          if (distance > static_cast<unsigned>(stats.window_left[step + token])) weights[n][i] = -INFINITY;
        });
      }
      const auto exponentiate = [&](bool capped, auto dropout_factor) {
        for_each_own_score<Format>([&](int n, int i, int half, int token) {
          const float softmax = fast_exp2(fmaf(kLog2E * heads.score_scale, weights[n][i], -stats.lse[step + token]));
          const float factor = dropout_factor(half, token);
          gradients[n][i] = softmax * (factor * gradients[n][i] - stats.deltas[step + token]);
          if (capped) gradients[n][i] *= Heads::cap_slope(weights[n][i]);
          weights[n][i] = softmax * factor;
        });
      };
      if (heads.all.dropout.probability > 0) {
        exponentiate(heads.is_capped(), [&](int half, int token) {
          return DropoutMask(heads.all.dropout, stats.dropout_keys[step + token])
              .drawn(behind + token - accumulator_row(half));
        });
      } else if (kKeys && heads.is_capped()) {
        exponentiate(true, [](int, int) { return 1.0F; });
      } else {
        exponentiate(false, [](int, int) { return 1.0F; });
      }
      if (kValues) gemms.add_weighted_tokens(dv, weights, Side::right);
      if (kKeys) gemms.add_weighted_tokens(dk, gradients, Side::left);
    });
  }
  const auto store_gradient = [&](const Tensor& gradient, const WarpAccumulators<Format::kCols>& acc, float scale) {
    if (backward.splits > 1) return store_fp32<Format>(own.part_of(heads, gradient), warp_key, acc, scale);
    gemms.store({heads, gradient, own.kv_head}, warp_key, heads.queries, acc, {scale, scale});
  };
  if (kKeys) store_gradient(backward.gradients.k, dk, heads.scale);
  if (kValues) store_gradient(backward.gradients.v, dv, 1);
}

template <class Format>
__global__ void __launch_bounds__(Format::kThreads, Format::kMinBlocksPerSm)
    mma_query_gradient_kernel(AttentionBackward backward, Heads heads) {
  if constexpr (Format::kCompiled) {
    find_query_gradients<Format>(backward, heads);
  } else {
    __trap();
  }
}

template <class Format, bool kBoth>
__global__ void __launch_bounds__(Format::kThreads, Format::kMinBlocksPerSm)
    mma_key_gradient_kernel(AttentionBackward backward, Heads heads) {
  constexpr bool kNeedsAmpere = kBoth && Format::kCols > kMaxColsInRegisters;
  if constexpr (Format::kCompiled && (!kNeedsAmpere || kArchitecture >= kAmpere)) {
    __shared__ QueryStats<Format> stats[2];
    if constexpr (kBoth) {
      find_key_gradients<Wanted::both, Format>(stats, backward, heads);
    } else if (blockIdx.z == 0) {
      find_key_gradients<Wanted::keys, Format>(stats, backward, heads);
    } else {
      find_key_gradients<Wanted::values, Format>(stats, backward, heads);
    }
  } else {
    __trap();
  }
}

template <class Format, bool kBoth>
void launch_both_passes(const Workspace& workspace, const CardLimits& card, const AttentionBackward& backward,
                        const Heads& heads, Grid of_keys) {
  of_keys.blocks.z = kBoth ? 1 : 2;
  const int64_t resident = card.multiprocessors * kMinWarpsPerSm / Tiling(card.architecture, Format::kSlices).warps;
  with_head_splits(workspace, of_keys.blocks, resident, backward, heads.all, [&](const AttentionBackward& split) {
    of_keys.blocks.y *= split.splits;
    launch<mma_query_gradient_kernel<Format>>(workspace.stream, mma_grid<Format>(card, heads.queries, heads.count),
                                              split, heads);
    launch<mma_key_gradient_kernel<Format, kBoth>>(workspace.stream, of_keys, split, heads);
  });
}

}  // namespace

void mma_attention_backward(const Workspace& workspace, const CardLimits& card, const AttentionBackward& backward,
                            const Attention& attention) {
  const Heads heads(attention);
  with_head_format(attention, [&]<class Format>(Format) {
    // The statistics take less than 4 KiB.
    constexpr int kDeclaredBytes = 4 * kKiB + (Format::kSlices > 1 ? sizeof(SliceParts<Format>) : 0);
    const auto grid = [&](int kept) { return mma_grid<Format>(card, heads.queries, attention.kv_heads(), kept); };
    if constexpr (Format::kCols <= kMaxColsInRegisters) {
      launch_both_passes<Format, true>(workspace, card, backward, heads, grid(0));
    } else if (card.architecture >= kAmpere && grid(2).shared_bytes + kDeclaredBytes <= card.shared_bytes_per_block) {
      launch_both_passes<Format, true>(workspace, card, backward, heads, grid(2));
    } else {
      launch_both_passes<Format, false>(workspace, card, backward, heads, grid(0));
    }
  });
}

}  // namespace finetune::cuda
