// FlashAttention's forward pass on tensor cores. It walks over the keys as flash_forward.cu does, and the scores stay
// in registers from one GEMM to the next. They are kept in units of log 2.
#include "cuda/attention/mma_tiles.cuh"

namespace finetune::cuda {
namespace {

// Of a lane's two queries. The totals are over its own keys alone until the end.
struct OnlineSoftmax {
  Floats<2> maxima = {Max::kIdentity, Max::kIdentity};
  Floats<2> own_totals = {};

  // Turns dot products into weights, and returns what the earlier weights must be multiplied by.
  __device__ Floats<2> exponentiate(Scores& dots, float scale) {
    Floats<2> largest = {-INFINITY, -INFINITY};
    for_each_own_score([&](int n, int i, int half, int) { largest[half] = fmaxf(largest[half], dots[n][i]); });
    const Floats<2> new_maxima = map(
        [=](float old, float dot) { return fmaxf(old, scale * reduce_lanes<Max, kLanesInRow>(dot)); }, maxima, largest);
    const Floats<2> rescale = map([](float old, float now) { return fast_exp2(old - now); }, maxima, new_maxima);
    maxima = new_maxima;
    own_totals = rescale * own_totals;
    for_each_own_score([&](int n, int i, int half, int) {
      dots[n][i] = fast_exp2(fmaf(scale, dots[n][i], -maxima[half]));
      own_totals[half] += dots[n][i];
    });
    return rescale;
  }
};

template <DType kType, int kSize>
__device__ void attend(const Tensor& out, const Tensor& lse, const Heads& heads) {
  WarpGemm<kType, kSize> gemms;
  const QueryTile tile(heads, kMmaTile);
  const QueryWarpTile warp_tile(heads, tile);
  const HeadChunks keys(heads, heads.all.k, tile.kv_head);
  const HeadChunks values(heads, heads.all.v, tile.kv_head);
  gemms.request(keys, values, tile.first_key, tile.key_end);
  WarpFragments<kSize> queries;
  gemms.load(queries, {heads, heads.all.q, tile.head}, warp_tile.first, heads.queries);

  WarpAccumulators<kSize> acc = {};
  OnlineSoftmax softmax;
#pragma unroll 1
  for (int stage = tile.first_key; stage < tile.key_end; stage += kStageTokens) {
    gemms.receive();
    if (stage + kStageTokens < tile.key_end) gemms.request(keys, values, stage + kStageTokens, tile.key_end);
    gemms.for_each_step([&](int step) {
      const int key = stage + step;
      if (!warp_tile.sees_any(key)) return;
      Scores weights = {};
      gemms.add_dot_products(weights, queries, Side::left);
      warp_tile.apply_mask(weights, key);
      const Floats<2> rescale = softmax.exponentiate(weights, kLog2E * heads.scale);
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
    if (accumulator_col() == 0 && query < heads.queries) {
      heads.statistic(lse, query, tile.head) = kLn2 * softmax.maxima[half] + logf(total);
    }
    inverse_totals[half] = 1 / total;
  }
  gemms.store({heads, out, tile.head}, warp_tile.first, heads.queries, acc, inverse_totals);
}

template <class Format>
__global__ void __launch_bounds__(kMmaThreads, kMinBlocksPerSm)
    mma_attention_kernel(Tensor out, Tensor lse, Heads heads) {
  if constexpr (Format::kCompiled) {
    attend<Format::kType, Format::kSize>(out, lse, heads);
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
         (attention.head_size == 64 || attention.head_size == 80 || attention.head_size == 128) && fits(attention.q) &&
         fits(attention.k) && fits(attention.v) && std::all_of(others.begin(), others.end(), fits);
}

void mma_attention(cudaStream_t stream, const CardLimits& card, Tensor out, Tensor lse, const Attention& attention) {
  const Heads heads(attention);
  with_head_format(attention, [&]<class Format>(Format) {
    launch<mma_attention_kernel<Format>>(stream, mma_grid<Format::kSize>(card, heads.queries, heads.count), out, lse,
                                         heads);
  });
}

}  // namespace finetune::cuda
