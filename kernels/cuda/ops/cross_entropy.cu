// The softmax loss and its gradient, a block for each token. No gradient can be written before the whole row of logits
// has been read, so the block keeps as much of the row in registers as it can. The rest is read twice: once for the
// maximum and the sum together, and once to write the gradient, which may overwrite it.
#include <cmath>

#include "core/contract.hpp"
#include "cuda/runtime/cuda_backend.hpp"
#include "cuda/runtime/pack.cuh"
#include "cuda/runtime/reduce.cuh"

namespace finetune::cuda {
namespace {

// With 128 registers a thread, this is all of a multiprocessor.
constexpr int kMaxThreads = 512;
constexpr int kKeptPacks = 20;
// So few threads need several reads under way each.
constexpr int kStreamedPacks = 4;

__device__ Floats<4> exp_above(float base, const Floats<4>& logits) {
  return map([=](float logit) { return expf(logit - base); }, logits);
}

// Calls visit(col, pack) for those of a thread's packs, from column `first` on, that start before `end`. They lie a
// constant apart, so their columns take no registers.
template <int kPacks, class Visit>
__device__ void for_each_own(Floats<4> (&packs)[kPacks], int first, int end, Visit visit) {
  const int own_first = first + (own_warp() * kPacks * kWarp + own_lane()) * 4;
#pragma unroll
  for (int i = 0; i < kPacks; ++i) {
    if (i * kWarp * 4 < end - own_first) visit(int64_t{own_first} + i * kWarp * 4, packs[i]);
  }
}

struct OnlineSoftmax {
  float maximum = Max::kIdentity;
  float sum = 0;

  template <int kPacks>
  __device__ void add(Floats<4> (&packs)[kPacks], int first, int end) {
    const float old_maximum = maximum;
    for_each_own(packs, first, end, [&](int64_t, const Floats<4>& values) {
      maximum = fmaxf(maximum, fmaxf(fmaxf(values[0], values[1]), fmaxf(values[2], values[3])));
    });
    sum *= expf(old_maximum - maximum);
    for_each_own(packs, first, end,
                 [&](int64_t, const Floats<4>& values) { sum += sum_of(exp_above(maximum, values)); });
  }
};

// `logits` is cut to the vocabulary, and `gradient` is not. The first `kept_cols` of both are whole, aligned packs.
__global__ void __launch_bounds__(kMaxThreads) cross_entropy_kernel(Tensor losses, Tensor gradient, Tensor logits,
                                                                    Tensor targets, RowWeights weights, int kept_cols) {
  const int64_t row = blockIdx.x;
  const int vocab_size = static_cast<int>(logits.cols);
  const int target = element<int32_t>(targets, row);
  // Read ahead of the barriers below, after which another thread may overwrite it.
  const float target_logit = threadIdx.x == 0 ? *address_of<float>(logits, row, target) : 0;
  const auto stream_up_to = [&](int end, auto use) {
#pragma unroll 1
    for (int first = kept_cols; first < end; first += kStreamedPacks * blockDim.x * 4) {
      Floats<4> packs[kStreamedPacks];
      for_each_own(packs, first, end, [&](int64_t col, Floats<4>& pack) { pack = load_fp32(logits, row, col); });
      for_each_own(packs, first, end,
                   [&](int64_t col, Floats<4>& pack) { pack = fill_from(vocab_size - col, -INFINITY, pack); });
      use(packs, first);
    }
  };

  OnlineSoftmax own;
  stream_up_to(vocab_size, [&](auto& packs, int first) { own.add(packs, first, vocab_size); });
  Floats<4> kept[kKeptPacks];
  for_each_own(kept, 0, kept_cols,
               [&](int64_t col, Floats<4>& pack) { pack = load_fp32<Fit::whole>(logits, row, col); });
  own.add(kept, 0, kept_cols);
  const float row_max = reduce_block<Max>(own.maximum);
  const float row_sum = reduce_block<Sum>(own.sum * expf(own.maximum - row_max));
  if (threadIdx.x == 0) element<float>(losses, row) = logf(row_sum) + (row_max - target_logit);
  if (gradient.data == nullptr) return;

  const float scale = weights.each.data == nullptr ? weights.scale : weights.scale * element<float>(weights.each, row);
  const float inverse_sum = 1 / row_sum;
  const auto gradient_at = [&](int64_t col, const Floats<4>& values) {
    const int target_at = target - static_cast<int>(col);
    Floats<4> errors = inverse_sum * exp_above(row_max, values);
#pragma unroll
    for (int i = 0; i < 4; ++i) errors[i] -= i == target_at ? 1 : 0;
    return scale * errors;
  };
  for_each_own(kept, 0, kept_cols, [&](int64_t col, const Floats<4>& pack) {
    store<Fit::whole>(gradient, row, col, gradient_at(col, pack));
  });
  const int cols = static_cast<int>(gradient.cols);
  stream_up_to(cols, [&](auto& packs, int first) {
    for_each_own(packs, first, cols, [&](int64_t col, const Floats<4>& pack) {
      store(gradient, row, col, fill_from(vocab_size - col, 0, gradient_at(col, pack)));
    });
  });
}

}  // namespace

void CudaBackend::cross_entropy(Tensor losses, Tensor gradient, Tensor logits, Tensor targets, int64_t vocab_size,
                                const RowWeights& weights) {
  expect(logits.cols <= kGiB, "a vocabulary has at most 2^30 tokens");
  const int threads = threads_for(vocab_size, 4 * kKeptPacks, kMaxThreads);
  const bool aligned = has_aligned_packs(logits, 4) && (!gradient || has_aligned_packs(gradient, 4));
  const int kept_cols = aligned ? 4 * static_cast<int>(std::min<int64_t>(vocab_size / 4, threads * kKeptPacks)) : 0;
  launch<cross_entropy_kernel>(stream(), {dim3(logits.rows), dim3(threads)}, losses, gradient,
                               logits.slice_cols(0, vocab_size), targets, weights, kept_cols);
}

}  // namespace finetune::cuda
