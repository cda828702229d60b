// Causal attention, a block for each tile of queries in each head. The block walks over the keys that its queries can
// see, and only those, with a running maximum and sum for the softmax. Scores never leave the chip, so memory is
// linear in the length.
#include "cuda/attention/block_tiles.cuh"

namespace finetune::cuda {
namespace {

template <int kChunks>
__global__ void __launch_bounds__(kTileThreads) attention_kernel(Tensor out, Tensor log_sums, Heads heads) {
  __shared__ TileProducts products;
  const QueryTile tile(heads);
  Patch sums[kChunks];
  Floats<4> maxima = {Max::kIdentity, Max::kIdentity, Max::kIdentity, Max::kIdentity};
  Floats<4> own_totals = {};  // over this lane's keys alone until the end

  for (int key = tile.first_key; key < tile.key_end; key += kTile) {
    Patch weights = products.dot_products(tile.rows_of(heads, heads.all.q), tile.keys_from(heads, heads.all.k, key));
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const Query query(heads, tile.first + patch_row(i), tile.head);
      float new_max = maxima[i];
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        weights[i][j] = query.sees(key + patch_token(j)) ? heads.scale * weights[i][j] : -INFINITY;
        new_max = fmaxf(new_max, weights[i][j]);
      }
      new_max = reduce_lanes<Max, kLanesAcross>(new_max);
      const float fade = expf(maxima[i] - new_max);
      maxima[i] = new_max;
      weights[i] = map([=](float score) { return expf(score - new_max); }, weights[i]);
      own_totals[i] = fade * own_totals[i] + sum_of(weights[i]);
#pragma unroll
      for (int j = 0; j < 4; ++j) weights[i][j] *= query.dropout_factor(key + patch_token(j));
#pragma unroll
      for (int chunk = 0; chunk < kChunks; ++chunk) sums[chunk][i] = fade * sums[chunk][i];
    }
    products.add_weighted_tokens(sums, weights, tile.keys_from(heads, heads.all.v, key));
  }

#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const float total = reduce_lanes<Sum, kLanesAcross>(own_totals[i]);
    const int query = tile.first + patch_row(i);
    if (lane_across() == 0 && query < heads.queries) {
      heads.statistic(log_sums, query, tile.head) = maxima[i] + logf(total);
    }
    store_row(heads.of(out, tile.head), tile.first, i, 1 / total, sums);
  }
}

}  // namespace

void attend_in_tiles(cudaStream_t stream, Tensor out, Tensor log_sums, const Attention& attention) {
  const Heads heads(attention);
  const Grid grid = tile_grid(heads.queries, heads.count, kTileThreads);
  if (attention.head_size <= kChunk) return launch<attention_kernel<1>>(stream, grid, out, log_sums, heads);
  launch<attention_kernel<kMostChunks>>(stream, grid, out, log_sums, heads);
}

}  // namespace finetune::cuda
