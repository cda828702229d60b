// FlashAttention's backward pass on tensor cores, in the two passes of flash_backward.cu: a block owns queries in the
// first and keys in the second, so nothing needs atomics.
#include "cuda/attention/mma_tiles.cuh"

namespace finetune::cuda {
namespace {

// The dot product of each of a lane's two rows of `a` with the same row of `b`.
template <DType kType, int kSize>
__device__ Floats<2> row_dots(const WarpFragments<kSize>& a, const WarpFragments<kSize>& b) {
  Floats<2> dots = {};
#pragma unroll
  for (int n = 0; n < kSize / 2; ++n) {
    const int slice = n / 8;
    const int tile = n / 2 % 4;
    dots[tile % 2] += widen<kType>(a[slice][tile], n % 2) * widen<kType>(b[slice][tile], n % 2);
  }
  return map([](float dot) { return reduce_lanes<Sum, kLanesInRow>(dot); }, dots);
}

template <DType kType, int kSize>
__device__ void find_query_gradients(const AttentionBackward& backward, const Heads& heads) {
  __shared__ typename WarpGemm<kType, kSize>::Shared shared;
  WarpGemm<kType, kSize> gemms(shared);
  const QueryTile tile(heads);
  const QueryWarpTile warp_tile(heads, tile);
  const HeadChunks keys(heads, heads.all.k, tile.kv_head);
  const HeadChunks values(heads, heads.all.v, tile.kv_head);
  gemms.request(keys, values, tile.first_key, tile.key_end);
  WarpFragments<kSize> outs, out_gradients, queries;
  gemms.load(outs, {heads, backward.out, tile.head}, warp_tile.first, heads.queries);
  gemms.load(out_gradients, {heads, backward.out_gradient, tile.head}, warp_tile.first, heads.queries);
  const Floats<2> deltas = row_dots<kType, kSize>(outs, out_gradients);
  gemms.load(queries, {heads, heads.all.q, tile.head}, warp_tile.first, heads.queries);

  Floats<2> lse;
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int query = warp_tile.first + accumulator_row(half);
    lse[half] = kLog2E * heads.statistic(backward.lse, min(query, heads.queries - 1), tile.head);
    if (accumulator_col() == 0 && query < heads.queries) heads.delta(backward, query, tile.head) = deltas[half];
  }

  WarpAccumulators<kSize> acc = {};
#pragma unroll 1
  for (int key = tile.first_key; key < tile.key_end; key += kStep) {
    gemms.receive();
    if (key + kStep < tile.key_end) gemms.request(keys, values, key + kStep, tile.key_end);
    if (!warp_tile.sees_any(key)) continue;
    Scores dots = {};
    Scores gradients = {};  // of the weights, and then of the scores
    gemms.add_dot_products(dots, queries, Side::left);
    gemms.add_dot_products(gradients, out_gradients, Side::right);
    warp_tile.apply_mask(dots, key);
    warp_tile.apply_dropout(gradients, key);
    for_each_own_score([&](int n, int i, int half, int) {
      const float softmax = fast_exp2(fmaf(kLog2E * heads.scale, dots[n][i], -lse[half]));
      gradients[n][i] = softmax * (gradients[n][i] - deltas[half]);
    });
    gemms.add_weighted_tokens(acc, gradients, Side::left);
  }
  gemms.store({heads, backward.gradients.q, tile.head}, warp_tile.first, heads.queries, acc,
              {heads.scale, heads.scale});
}

// What the second pass needs to know of a step's queries, in shared memory.
struct alignas(16) QueryStats {
  float lse[kStep];  // in units of log 2. Infinite past the last query, which leaves no weight there
  float deltas[kStep];
  int window_left[kStep];
  uint64_t dropout_keys[kStep];
};

// One query's entry on its way there. The first warp has a lane for each.
class QueryStatsLoader {
 public:
  __device__ void request(const AttentionBackward& backward, const Heads& heads, int first, int head) {
    if (threadIdx.x >= kStep) return;
    const int query = min(first + own_lane(), heads.queries - 1);
    lse_ = first + own_lane() == query ? heads.statistic(backward.lse, query, head) : INFINITY;
    delta_ = heads.delta(backward, query, head);
    window_left_ = element<int32_t>(heads.all.window_left, query);
    if (heads.all.dropout.probability > 0) slot_ = element<int32_t>(heads.all.dropout.slots, query);
  }

  __device__ void enter(QueryStats& stats, const Dropout& dropout, int head) const {
    if (threadIdx.x >= kStep) return;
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

// How many steps of queries, from `first_key` on, see any key of its tile. Once a query starts past those keys, so do
// all that follow. A lane tries each step.
__device__ int steps_that_see(const Heads& heads, int first_key) {
  for (int steps = 0;; steps += kWarp) {
    const int query = first_key + (steps + own_lane()) * kStep;
    const unsigned seeing =
        __ballot_sync(0xffffffffU, query < heads.queries && heads.first_key(query) < first_key + kTile);
    if (seeing != 0xffffffffU) return steps + __popc(seeing);
  }
}

// A head of 128 leaves too few registers for both sums, so blockIdx.z chooses one.
constexpr int kMaxHeadSizeForBoth = 80;
enum class Wanted { keys, values, both };

template <DType kType, int kSize>
struct KeyPassMemory {
  typename WarpGemm<kType, kSize>::Shared warp_tiles;
  QueryStats stats_of_stage[2];
};

// Here a warp tile's tokens are keys and a step's are queries.
template <Wanted kWanted, DType kType, int kSize>
__device__ void find_key_gradients(KeyPassMemory<kType, kSize>& shared, const AttentionBackward& backward,
                                   const Heads& heads) {
  constexpr bool kKeys = kWanted != Wanted::values;
  constexpr bool kValues = kWanted != Wanted::keys;
  WarpGemm<kType, kSize> gemms(shared.warp_tiles);
  QueryStatsLoader loader;
  const auto request = [&](int first, int head) {
    gemms.request({heads, heads.all.q, head}, {heads, backward.out_gradient, head}, first, heads.queries);
    loader.request(backward, heads, first, head);
  };

  const int kv_head = blockIdx.y;
  const int tile_key = blockIdx.x * kTile;
  const int warp_key = tile_key + own_warp() * kWarpTokens;
  const int query_end = tile_key + steps_that_see(heads, tile_key) * kStep;
  const int head_end = (kv_head + 1) * heads.per_kv_head;
  int next_head = kv_head * heads.per_kv_head;
  int next_first = tile_key;
  request(next_first, next_head);
  WarpFragments<kSize> keys, values;
  gemms.load(keys, {heads, heads.all.k, kv_head}, warp_key, heads.queries);
  if (kKeys) gemms.load(values, {heads, heads.all.v, kv_head}, warp_key, heads.queries);

  WarpAccumulators<kSize> dk = {};
  WarpAccumulators<kSize> dv = {};
#pragma unroll 1
  for (int turn = 0; next_head < head_end; turn ^= 1) {
    const int first = next_first;
    QueryStats& stats = shared.stats_of_stage[turn];
    loader.enter(stats, heads.all.dropout, next_head);
    gemms.receive();
    next_first += kStep;
    if (next_first == query_end) {
      next_first = tile_key;
      ++next_head;
    }
    if (next_head < head_end) request(next_first, next_head);

    // How far the warp tile's first key lies behind the step's first query.
    const int behind = first - warp_key;
    if (behind + kStep <= 0 || behind - (kWarpTokens - 1) > stats.window_left[0]) continue;
    Scores weights = {};
    Scores gradients = {};  // of the weights, and then of the scores
    gemms.add_dot_products(weights, keys, Side::left);
    if (kKeys) gemms.add_dot_products(gradients, values, Side::right);
    if (behind < kWarpTokens - 1 || behind + kStep - 1 > stats.window_left[kStep - 1]) {
      for_each_own_score([&](int n, int i, int half, int token) {
        const unsigned distance = behind + token - accumulator_row(half);
        if (distance > static_cast<unsigned>(stats.window_left[token])) weights[n][i] = -INFINITY;
      });
    }
    const auto exponentiate = [&](auto dropout_factor) {
      for_each_own_score([&](int n, int i, int half, int token) {
        const float softmax = fast_exp2(fmaf(kLog2E * heads.scale, weights[n][i], -stats.lse[token]));
        const float factor = dropout_factor(half, token);
        weights[n][i] = softmax * factor;
        gradients[n][i] = softmax * (factor * gradients[n][i] - stats.deltas[token]);
      });
    };
    if (heads.all.dropout.probability > 0) {
      exponentiate([&](int half, int token) {
        return DropoutMask(heads.all.dropout, stats.dropout_keys[token]).drawn(behind + token - accumulator_row(half));
      });
    } else {
      exponentiate([](int, int) { return 1.0F; });
    }
    if (kValues) gemms.add_weighted_tokens(dv, weights, Side::right);
    if (kKeys) gemms.add_weighted_tokens(dk, gradients, Side::left);
  }
  const AttentionGradients& out = backward.gradients;
  if (kKeys) gemms.store({heads, out.k, kv_head}, warp_key, heads.queries, dk, {heads.scale, heads.scale});
  if (kValues) gemms.store({heads, out.v, kv_head}, warp_key, heads.queries, dv, {1, 1});
}

template <class Format>
__global__ void __launch_bounds__(kMmaThreads, kMinBlocksPerSm)
    mma_query_gradient_kernel(AttentionBackward backward, Heads heads) {
  if constexpr (Format::kCompiled) {
    find_query_gradients<Format::kType, Format::kSize>(backward, heads);
  } else {
    __trap();
  }
}

template <class Format>
__global__ void __launch_bounds__(kMmaThreads, kMinBlocksPerSm)
    mma_key_gradient_kernel(AttentionBackward backward, Heads heads) {
  if constexpr (Format::kCompiled) {
    __shared__ KeyPassMemory<Format::kType, Format::kSize> shared;
    if constexpr (Format::kSize <= kMaxHeadSizeForBoth) {
      find_key_gradients<Wanted::both>(shared, backward, heads);
    } else if (blockIdx.z == 0) {
      find_key_gradients<Wanted::keys>(shared, backward, heads);
    } else {
      find_key_gradients<Wanted::values>(shared, backward, heads);
    }
  } else {
    __trap();
  }
}

}  // namespace

void mma_attention_backward(cudaStream_t stream, const AttentionBackward& backward, const Attention& attention) {
  const Heads heads(attention);
  const Grid of_queries = tile_grid(heads.queries, heads.count, kMmaThreads);
  Grid of_keys = tile_grid(heads.queries, attention.kv_heads(), kMmaThreads);
  of_keys.blocks.z = attention.head_size <= kMaxHeadSizeForBoth ? 1 : 2;
  with_head_format(attention, [&]<class Format>(Format) {
    launch<mma_query_gradient_kernel<Format>>(stream, of_queries, backward, heads);
    launch<mma_key_gradient_kernel<Format>>(stream, of_keys, backward, heads);
  });
}

}  // namespace finetune::cuda
