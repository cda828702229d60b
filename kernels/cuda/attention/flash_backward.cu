// FlashAttention's backward pass. The probabilities are rebuilt tile by tile from the saved log-sum-exp (lse).
//
// A query's gradient sums over keys and a key's over queries, so one pass would need atomics for one of them. There
// are two instead: a block owns a tile of queries in the first and a tile of keys in the second, and each gradient is
// written once. The first also leaves each query's delta, out . out_gradient, in scratch memory for the second.
#include "cuda/attention/block_tiles.cuh"

namespace finetune::cuda {
namespace {

// What one pair of a query and a key contributes.
struct PairTerms {
  float weight;          // of the value, after dropout
  float score_gradient;  // of the scaled score, after any soft cap
};

// `value_dot` is the query's out_gradient . the key's value.
__device__ PairTerms pair_of(const Heads& heads, const Query& query, int key, float dot, float lse, float value_dot,
                             float delta) {
  if (!query.sees(key)) return {0, 0};
  const float softmax = expf(heads.score_scale * dot - lse);
  const float factor = query.dropout_factor(key);
  return {softmax * factor, softmax * (factor * value_dot - delta)};
}

// Takes the scores' gradients back through the soft cap if there is one.
__device__ ThreadTile before_cap(const Heads& heads, ThreadTile gradients, const ThreadTile& capped_dots) {
  if (!heads.is_capped()) return gradients;
#pragma unroll
  for (int i = 0; i < 4; ++i)
    gradients[i] = gradients[i] * map([](float dot) { return Heads::cap_slope(dot); }, capped_dots[i]);
  return gradients;
}

// out . out_gradient of one query, over a group of lanes.
__device__ float delta_of(const AttentionBackward& backward, const Heads& heads, int query, int head) {
  float dot = 0;
#pragma unroll 1
  for (int col = own_col(0); col < heads.all.head_size; col += kChunk) {
    dot += sum_of(load<4>(heads.of(backward.out, head), query, col) *
                  load<4>(heads.of(backward.out_gradient, head), query, col));
  }
  return reduce_lanes<Sum, kLanesAcross>(dot);
}

template <int kChunks>
__global__ void __launch_bounds__(kTileThreads) query_gradient_kernel(AttentionBackward backward, Heads heads) {
  __shared__ BlockGemm gemms;
  const QueryTile tile(heads);
  Floats<4> lse;
  Floats<4> deltas;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const int query = tile.first + thread_row(i);
    const int nearest = min(query, heads.queries - 1);
    lse[i] = heads.statistic(backward.lse, nearest, tile.head);
    deltas[i] = delta_of(backward, heads, nearest, tile.head);
    if (writes_statistics() && query == nearest) heads.delta(backward, query, tile.head) = deltas[i];
  }

  ThreadTile acc[kChunks];
  for (int key = tile.first_key; key < tile.key_end; key += kTile) {
    const Tokens keys = tile.keys_from(heads, heads.all.k, key);
    const ThreadTile dots = with_cap(heads, gemms.dot_products(tile.rows_of(heads, heads.all.q), keys));
    const ThreadTile value_dots =
        gemms.dot_products(tile.rows_of(heads, backward.out_gradient), tile.keys_from(heads, heads.all.v, key));
    ThreadTile score_gradients;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const Query query(heads, tile.first + thread_row(i), tile.head);
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        const PairTerms pair =
            pair_of(heads, query, key + thread_token(j), dots[i][j], lse[i], value_dots[i][j], deltas[i]);
        score_gradients[i][j] = pair.score_gradient;
      }
    }
    gemms.add_weighted_tokens(acc, before_cap(heads, score_gradients, dots), keys);
  }
#pragma unroll
  for (int i = 0; i < 4; ++i) store_row(heads.of(backward.gradients.q, tile.head), tile.first, i, heads.scale, acc);
}

// Here the rows of a thread tile are keys and its columns are queries.
template <int kChunks>
__global__ void __launch_bounds__(kTileThreads) key_gradient_kernel(AttentionBackward backward, Heads heads) {
  __shared__ BlockGemm gemms;
  __shared__ float lse[kTile];
  __shared__ float deltas[kTile];
  const int first_key = blockIdx.x * kTile;
  const KeyHeadSplit own(heads, backward.splits);
  const Tokens keys{heads.of(heads.all.k, own.kv_head), first_key, heads.queries};
  const Tokens values{heads.of(heads.all.v, own.kv_head), first_key, heads.queries};

  ThreadTile dk[kChunks];
  ThreadTile dv[kChunks];
  for (int head = own.first_head; head < own.head_end; ++head) {
    // Once a query starts past these keys, so do all that follow.
    for (int first = first_key; first < heads.queries && heads.first_key(first) < first_key + kTile; first += kTile) {
      // The GEMMs' barriers order these with their readers.
      if (threadIdx.x < kTile) {
        const int nearest = min(first + static_cast<int>(threadIdx.x), heads.queries - 1);
        lse[threadIdx.x] = heads.statistic(backward.lse, nearest, head);
        deltas[threadIdx.x] = heads.delta(backward, nearest, head);
      }
      const Tokens queries{heads.of(heads.all.q, head), first, heads.queries};
      const Tokens out_gradients{heads.of(backward.out_gradient, head), first, heads.queries};
      const ThreadTile dots = with_cap(heads, gemms.dot_products(keys, queries));
      const ThreadTile value_dots = gemms.dot_products(values, out_gradients);
      ThreadTile weights;
      ThreadTile score_gradients;
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        const Query query(heads, first + thread_token(j), head);
        const float row_lse = lse[thread_token(j)];
        const float row_delta = deltas[thread_token(j)];
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          const PairTerms pair =
              pair_of(heads, query, first_key + thread_row(i), dots[i][j], row_lse, value_dots[i][j], row_delta);
          weights[i][j] = pair.weight;
          score_gradients[i][j] = pair.score_gradient;
        }
      }
      score_gradients = before_cap(heads, score_gradients, dots);
      gemms.add_weighted_tokens(dv, weights, out_gradients);
      gemms.add_weighted_tokens(dk, score_gradients, queries);
    }
  }
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    store_row(own.part_of(heads, backward.gradients.k), first_key, i, heads.scale, dk);
    store_row(own.part_of(heads, backward.gradients.v), first_key, i, 1, dv);
  }
}

}  // namespace

void flash_attention_backward(const Workspace& workspace, const CardLimits& card, const AttentionBackward& backward,
                              const Attention& attention) {
  const Heads heads(attention);
  Grid of_keys = tile_grid(attention, attention.kv_heads());
  const auto launch_both_passes = [&](const AttentionBackward& split) {
    of_keys.blocks.y *= split.splits;
    with_chunks(attention, [&]<int kChunks>() {
      launch<query_gradient_kernel<kChunks>>(workspace.stream, tile_grid(attention, heads.count), split, heads);
      launch<key_gradient_kernel<kChunks>>(workspace.stream, of_keys, split, heads);
    });
  };
  with_head_splits(workspace, of_keys.blocks, card.multiprocessors, backward, attention, launch_both_passes);
}

}  // namespace finetune::cuda
