// Causal attention on tensor cores. It walks over the keys as attention.cu does, with a running maximum and sum, and
// the scores stay in registers from one product to the next. They are kept in units of log 2.
#include "cuda/attention/mma_tiles.cuh"

namespace finetune::cuda {
namespace {

// Of a lane's two queries. The totals are over its own keys alone until the end.
struct RunningSoftmax {
  Floats<2> maxima = {Max::kIdentity, Max::kIdentity};
  Floats<2> own_totals = {};

  // Turns dot products into weights, and returns what the earlier weights must be multiplied by.
  __device__ Floats<2> weigh(Pairs& dots, float scale) {
    Floats<2> largest = {-INFINITY, -INFINITY};
    for_each_own_pair([&](int n, int i, int half, int) { largest[half] = fmaxf(largest[half], dots[n][i]); });
    const Floats<2> new_maxima = map(
        [=](float old, float dot) { return fmaxf(old, scale * reduce_lanes<Max, kLanesInRow>(dot)); }, maxima, largest);
    const Floats<2> fades = map([](float old, float now) { return power_of_two(old - now); }, maxima, new_maxima);
    maxima = new_maxima;
    own_totals = fades * own_totals;
    for_each_own_pair([&](int n, int i, int half, int) {
      dots[n][i] = power_of_two(fmaf(scale, dots[n][i], -maxima[half]));
      own_totals[half] += dots[n][i];
    });
    return fades;
  }
};

template <DType kType, int kSize>
__device__ void attend(const Tensor& out, const Tensor& log_sums, const Heads& heads) {
  __shared__ typename StripProducts<kType, kSize>::Shared shared;
  StripProducts<kType, kSize> products(shared);
  const QueryTile tile(heads);
  const QueryStrip strip(heads, tile);
  const HeadChunks keys(heads, heads.all.k, tile.kv_head);
  const HeadChunks values(heads, heads.all.v, tile.kv_head);
  products.request(keys, values, tile.first_key, tile.key_end);
  StripFragments<kSize> queries;
  products.load(queries, {heads, heads.all.q, tile.head}, strip.first, heads.queries);

  StripSums<kSize> sums = {};
  RunningSoftmax softmax;
#pragma unroll 1
  for (int key = tile.first_key; key < tile.key_end; key += kStep) {
    products.receive();
    if (key + kStep < tile.key_end) products.request(keys, values, key + kStep, tile.key_end);
    if (!strip.sees_any(key)) continue;
    Pairs weights = {};
    products.add_dot_products(weights, queries, Side::left);
    strip.hide_unseen(weights, key);
    const Floats<2> fades = softmax.weigh(weights, kLog2E * heads.scale);
#pragma unroll
    for (Sums& sum : sums) sum = sum * Sums{fades[0], fades[0], fades[1], fades[1]};
    strip.apply_dropout(weights, key);
    products.add_weighted_tokens(sums, weights, Side::right);
  }

  Floats<2> inverse_totals;
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const float total = reduce_lanes<Sum, kLanesInRow>(softmax.own_totals[half]);
    const int query = strip.first + sum_row(half);
    if (sum_col() == 0 && query < heads.queries) {
      heads.statistic(log_sums, query, tile.head) = kLn2 * softmax.maxima[half] + logf(total);
    }
    inverse_totals[half] = 1 / total;
  }
  products.store({heads, out, tile.head}, strip.first, heads.queries, sums, inverse_totals);
}

template <class Format>
__global__ void __launch_bounds__(kStripThreads, kLeastBlocks)
    strip_attention_kernel(Tensor out, Tensor log_sums, Heads heads) {
  if constexpr (Format::kCompiled) {
    attend<Format::kType, Format::kSize>(out, log_sums, heads);
  } else {
    __trap();
  }
}

}  // namespace

bool suits_tensor_cores(int architecture, const Attention& attention, std::initializer_list<Tensor> others) {
  const auto fits = [](const Tensor& tensor) {
    return has_aligned_packs(tensor, 8) && 2 * tensor.stride <= UINT32_MAX;
  };
  const DType dtype = attention.q.dtype;
  return dtype != DType::f32 && architecture >= (dtype == DType::f16 ? kTuring : kAmpere) &&
         (attention.head_size == 64 || attention.head_size == 80 || attention.head_size == 128) && fits(attention.q) &&
         fits(attention.k) && fits(attention.v) && std::all_of(others.begin(), others.end(), fits);
}

void attend_on_tensor_cores(cudaStream_t stream, Tensor out, Tensor log_sums, const Attention& attention) {
  const Heads heads(attention);
  with_head_format(attention, [&]<class Format>(Format) {
    launch<strip_attention_kernel<Format>>(stream, tile_grid(heads.queries, heads.count, kStripThreads), out, log_sums,
                                           heads);
  });
}

}  // namespace finetune::cuda
