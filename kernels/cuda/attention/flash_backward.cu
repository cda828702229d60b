// Attention's backward pass. The softmax weights are rebuilt tile by tile from the saved log-sums.
//
// A query's gradient sums over keys and a key's over queries, so one pass would need atomics for one of them. There
// are two instead: a block owns a tile of queries in the first and a tile of keys in the second, and each gradient is
// written once. The first also leaves each query's out . out_gradient in the scratch tensor for the second.
#include "cuda/attention/block_tiles.cuh"

namespace finetune::cuda {
namespace {

// What one pair of a query and a key contributes.
struct Pair {
  float weight;          // of the value, after dropout
  float score_gradient;  // of the scaled score
};

// `value_dot` is the query's out_gradient . the key's value.
__device__ Pair pair_of(const Query& query, int key, float score, float log_sum, float value_dot, float out_dot) {
  if (!query.sees(key)) return {0, 0};
  const float softmax = expf(score - log_sum);
  const float factor = query.dropout_factor(key);
  return {softmax * factor, softmax * (factor * value_dot - out_dot)};
}

// out . out_gradient of one query, over a group of lanes.
__device__ float out_dot_of(const AttentionBackward& backward, const Heads& heads, int query, int head) {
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
  __shared__ TileProducts products;
  const QueryTile tile(heads);
  Floats<4> log_sums;
  Floats<4> out_dots;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const int query = tile.first + patch_row(i);
    const int nearest = min(query, heads.queries - 1);
    log_sums[i] = heads.statistic(backward.log_sums, nearest, tile.head);
    out_dots[i] = out_dot_of(backward, heads, nearest, tile.head);
    if (lane_across() == 0 && query == nearest) heads.out_dot(backward, query, tile.head) = out_dots[i];
  }

  Patch sums[kChunks];
  for (int key = tile.first_key; key < tile.key_end; key += kTile) {
    const Tokens keys = tile.keys_from(heads, heads.all.k, key);
    const Patch dots = products.dot_products(tile.rows_of(heads, heads.all.q), keys);
    const Patch value_dots =
        products.dot_products(tile.rows_of(heads, backward.out_gradient), tile.keys_from(heads, heads.all.v, key));
    Patch score_gradients;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const Query query(heads, tile.first + patch_row(i), tile.head);
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        const Pair pair =
            pair_of(query, key + patch_token(j), heads.scale * dots[i][j], log_sums[i], value_dots[i][j], out_dots[i]);
        score_gradients[i][j] = pair.score_gradient;
      }
    }
    products.add_weighted_tokens(sums, score_gradients, keys);
  }
#pragma unroll
  for (int i = 0; i < 4; ++i) store_row(heads.of(backward.gradients.q, tile.head), tile.first, i, heads.scale, sums);
}

// Here the rows of a patch are keys and its columns are queries.
template <int kChunks>
__global__ void __launch_bounds__(kTileThreads) key_gradient_kernel(AttentionBackward backward, Heads heads) {
  __shared__ TileProducts products;
  __shared__ float log_sums[kTile];
  __shared__ float out_dots[kTile];
  const int first_key = blockIdx.x * kTile;
  const int kv_head = blockIdx.y;
  const Tokens keys{heads.of(heads.all.k, kv_head), first_key, heads.queries};
  const Tokens values{heads.of(heads.all.v, kv_head), first_key, heads.queries};

  Patch key_sums[kChunks];
  Patch value_sums[kChunks];
  for (int head = kv_head * heads.per_kv_head; head < (kv_head + 1) * heads.per_kv_head; ++head) {
    // Once a query starts past these keys, so do all that follow.
    for (int first = first_key; first < heads.queries && heads.first_key(first) < first_key + kTile; first += kTile) {
      // The products' barriers order these with their readers.
      if (threadIdx.x < kTile) {
        const int nearest = min(first + static_cast<int>(threadIdx.x), heads.queries - 1);
        log_sums[threadIdx.x] = heads.statistic(backward.log_sums, nearest, head);
        out_dots[threadIdx.x] = heads.out_dot(backward, nearest, head);
      }
      const Tokens queries{heads.of(heads.all.q, head), first, heads.queries};
      const Tokens out_gradients{heads.of(backward.out_gradient, head), first, heads.queries};
      const Patch dots = products.dot_products(keys, queries);
      const Patch value_dots = products.dot_products(values, out_gradients);
      Patch weights;
      Patch score_gradients;
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        const Query query(heads, first + patch_token(j), head);
        const float log_sum = log_sums[patch_token(j)];
        const float out_dot = out_dots[patch_token(j)];
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          const Pair pair =
              pair_of(query, first_key + patch_row(i), heads.scale * dots[i][j], log_sum, value_dots[i][j], out_dot);
          weights[i][j] = pair.weight;
          score_gradients[i][j] = pair.score_gradient;
        }
      }
      products.add_weighted_tokens(value_sums, weights, out_gradients);
      products.add_weighted_tokens(key_sums, score_gradients, queries);
    }
  }
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    store_row(heads.of(backward.gradients.k, kv_head), first_key, i, heads.scale, key_sums);
    store_row(heads.of(backward.gradients.v, kv_head), first_key, i, 1, value_sums);
  }
}

template <int kChunks>
void launch_both_passes(cudaStream_t stream, const AttentionBackward& backward, const Heads& heads) {
  launch<query_gradient_kernel<kChunks>>(stream, tile_grid(heads.queries, heads.count, kTileThreads), backward, heads);
  launch<key_gradient_kernel<kChunks>>(stream, tile_grid(heads.queries, heads.all.kv_heads(), kTileThreads), backward,
                                       heads);
}

}  // namespace

void attention_backward_in_tiles(cudaStream_t stream, const AttentionBackward& backward, const Attention& attention) {
  if (attention.head_size <= kChunk) return launch_both_passes<1>(stream, backward, Heads(attention));
  launch_both_passes<kMostChunks>(stream, backward, Heads(attention));
}

}  // namespace finetune::cuda
