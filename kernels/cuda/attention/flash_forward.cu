// FlashAttention's forward pass on CUDA cores, for fp32, Pascal and any head size. A block takes one tile of queries in
// one head, and walks over only the keys that they can see, with an online softmax. Scores never leave the chip, so
// memory is linear in the length.
#include "cuda/attention/block_tiles.cuh"

namespace finetune::cuda {
namespace {

template <int kChunks>
__global__ void __launch_bounds__(kTileThreads) attention_kernel(Tensor out, Tensor lse, Heads heads) {
  __shared__ BlockGemm gemms;
  const QueryTile tile(heads);
  ThreadTile acc[kChunks];
  Floats<4> maxima = {Max::kIdentity, Max::kIdentity, Max::kIdentity, Max::kIdentity};
  Floats<4> own_totals = {};  // over this lane's keys alone until the end

  for (int key = tile.first_key; key < tile.key_end; key += kTile) {
    ThreadTile weights =
        with_cap(heads, gemms.dot_products(tile.rows_of(heads, heads.all.q), tile.keys_from(heads, heads.all.k, key)));
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const Query query(heads, tile.first + thread_row(i), tile.head);
      float new_max = maxima[i];
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        weights[i][j] = query.sees(key + thread_token(j)) ? heads.score_scale * weights[i][j] : -INFINITY;
        new_max = fmaxf(new_max, weights[i][j]);
      }
      new_max = reduce_lanes<Max, kLanesAcross>(new_max);
      const float rescale = expf(maxima[i] - new_max);
      maxima[i] = new_max;
      weights[i] = map([=](float score) { return expf(score - new_max); }, weights[i]);
      own_totals[i] = rescale * own_totals[i] + sum_of(weights[i]);
#pragma unroll
      for (int j = 0; j < 4; ++j) weights[i][j] *= query.dropout_factor(key + thread_token(j));
#pragma unroll
      for (int chunk = 0; chunk < kChunks; ++chunk) acc[chunk][i] = rescale * acc[chunk][i];
    }
    gemms.add_weighted_tokens(acc, weights, tile.keys_from(heads, heads.all.v, key));
  }

#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const float total = reduce_lanes<Sum, kLanesAcross>(own_totals[i]);
    const int query = tile.first + thread_row(i);
    if (writes_statistics() && query < heads.queries) {
      heads.statistic(lse, query, tile.head) = maxima[i] + logf(total);
    }
    store_row(heads.of(out, tile.head), tile.first, i, 1 / total, acc);
  }
}

}  // namespace

void flash_attention(cudaStream_t stream, Tensor out, Tensor lse, const Attention& attention) {
  with_chunks(attention, [&]<int kChunks>() {
    launch<attention_kernel<kChunks>>(stream, tile_grid(attention, attention.heads()), out, lse, Heads(attention));
  });
}

}  // namespace finetune::cuda
