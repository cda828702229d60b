// FlashAttention's forward pass on tensor cores. It walks over the keys as flash_forward.cu does, and the scores stay
// in registers from one GEMM to the next. They are kept in units of log 2.
#include "cuda/attention/mma_tiles.cuh"

namespace finetune::cuda {
namespace {

// Of a lane's two queries. The totals are over its own keys alone until the end.
template <class Format>
struct OnlineSoftmax {
  Floats<2> maxima = {Max::kIdentity, Max::kIdentity};
  Floats<2> own_totals = {};

  // Turns dot products into weights, and returns what the earlier weights must be multiplied by.
  __device__ Floats<2> exponentiate(Scores<Format>& dots, float scale) {
    Floats<2> largest = {-INFINITY, -INFINITY};
    for_each_own_score<Format>([&](int n, int i, int half, int) { largest[half] = fmaxf(largest[half], dots[n][i]); });
    const Floats<2> new_maxima = map(
        [=](float old, float dot) { return fmaxf(old, scale * reduce_lanes<Max, kLanesInRow>(dot)); }, maxima, largest);
    const Floats<2> rescale = map([](float old, float now) { return fast_exp2(old - now); }, maxima, new_maxima);
    maxima = new_maxima;
    own_totals = rescale * own_totals;
    for_each_own_score<Format>([&](int n, int i, int half, int) {
      dots[n][i] = fast_exp2(fmaf(scale, dots[n][i], -maxima[half]));
      own_totals[half] += dots[n][i];
    });
    return rescale;
  }
};

template <class Format>
__device__ void attend(const Tensor& out, const Tensor& lse, const Heads& heads) {
  WarpGemm<Format> gemms;
  const QueryTile tile(heads, Format::kTileTokens);
  const QueryWarpTile<Format> warp_tile(heads, tile);
  const HeadChunks<Format> keys(heads, heads.all.k, tile.kv_head);
  const HeadChunks<Format> values(heads, heads.all.v, tile.kv_head);
  gemms.request(keys, values, tile.first_key, tile.key_end);
  WarpFragments<Format::kCols> queries;
  gemms.load(queries, {heads, heads.all.q, tile.head}, warp_tile.first, heads.queries);

  WarpAccumulators<Format::kCols> acc = {};
  OnlineSoftmax<Format> softmax;
#pragma unroll 1
  for (int stage = tile.first_key; stage < tile.key_end; stage += Format::kStageTokens) {
    gemms.receive();
    if (stage + Format::kStageTokens < tile.key_end)
      gemms.request(keys, values, stage + Format::kStageTokens, tile.key_end);
    gemms.for_each_step([&](int step) {
      const int key = stage + step;
      if (warp_tile.skips(key)) return;
      Scores<Format> weights = {};
      gemms.add_dot_products(weights, queries, Side::left);
      apply_cap<Format>(weights, heads);
      warp_tile.apply_mask(weights, key);
      const Floats<2> rescale = softmax.exponentiate(weights, kLog2E * heads.score_scale);
#pragma unroll
      for (Accumulator& sum : acc) sum = sum * Accumulator{rescale[0], rescale[0], rescale[1], rescale[1]};
      warp_tile.apply_dropout(weights, key);
      gemms.add_weighted_tokens(acc, weights, Side::right);
    });
  }

  Floats<2> inverse_totals;
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const float total = reduce_lanes<Sum, kLanesInRow>(softmax.own_totals[half]);
    const int query = warp_tile.first + accumulator_row(half);
    if (Format::writes_statistics() && query < heads.queries) {
      heads.statistic(lse, query, tile.head) = kLn2 * softmax.maxima[half] + logf(total);
    }
    inverse_totals[half] = 1 / total;
  }
  gemms.store({heads, out, tile.head}, warp_tile.first, heads.queries, acc, inverse_totals);
}

template <class Format>
__global__ void __launch_bounds__(Format::kThreads, Format::kMinBlocksPerSm)
    mma_attention_kernel(Tensor out, Tensor lse, Heads heads) {
  if constexpr (Format::kCompiled) {
    attend<Format>(out, lse, heads);
  } else {
    __trap();
  }
}

}  // namespace

bool suits_tensor_cores(const CardLimits& card, const Attention& attention, std::initializer_list<Tensor> others) {
  const auto fits = [](const Tensor& tensor) {
    return has_aligned_packs(tensor, 8) && 2 * tensor.stride <= UINT32_MAX;
  };
  const DType dtype = attention.q.dtype;
  return dtype != DType::f32 && card.architecture >= (dtype == DType::f16 ? kTuring : kAmpere) &&
         with_head_format(attention, [](auto) {}) && fits(attention.q) && fits(attention.k) && fits(attention.v) &&
         std::all_of(others.begin(), others.end(), fits);
}

void mma_attention(cudaStream_t stream, const CardLimits& card, Tensor out, Tensor lse, const Attention& attention) {
  const Heads heads(attention);
  with_head_format(attention, [&]<class Format>(Format) {
    launch<mma_attention_kernel<Format>>(stream, mma_grid<Format>(card, heads.queries, heads.count), out, lse, heads);
  });
}

}  // namespace finetune::cuda
