// The softmax loss and its gradient, a block for each token. No gradient can be written before the whole row of logits
// has been read, so the block keeps as much of the row in registers as it can, in the logits' own dtype. The rest is
// read twice: once for the maximum and the sum together, and once to be overwritten by the gradient.
#include <cmath>

#include "core/contract.hpp"
#include "cuda/ops/soft_cap.cuh"
#include "cuda/runtime/cuda_backend.hpp"
#include "cuda/runtime/pack.cuh"
#include "cuda/runtime/reduce.cuh"

namespace finetune::cuda {
namespace {

// With 128 registers a thread, this is all of a multiprocessor.
constexpr int kMaxThreads = 512;
constexpr int kKeptPacks = 16;
// So few threads need several reads under way each.
constexpr int kStreamedPacks = 4;

// A pack as it lies in memory.
template <DType kType>
struct KeptPack {
  // The empty statement hides the words from the compiler, which would otherwise keep the floats for the next pass.
  __device__ Floats<kPackWidth<kType>> floats() {
    Floats<kPackWidth<kType>> values;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if constexpr (kType == DType::f32) {
        values[i] = __uint_as_float(words[i]);
      } else {
        asm volatile("" : "+r"(words[i]));
        values[2 * i] = to_float<kType>(static_cast<uint16_t>(words[i]));
        values[2 * i + 1] = to_float<kType>(static_cast<uint16_t>(words[i] >> 16));
      }
    }
    return values;
  }

  Pack<uint32_t, 4> words;
};

template <DType kType>
struct StreamedPack {
  __device__ Floats<kPackWidth<kType>> floats() const { return values; }

  Floats<kPackWidth<kType>> values;
};

template <DType kType, int kWidth>
__device__ Floats<kWidth> exp_above(float base, const Floats<kWidth>& logits) {
  return map([=](float logit) { return exp_for<kType>(logit - base); }, logits);
}

// Calls visit(col, pack) for those of a thread's packs, from column `first` on, that start before `end`. They lie a
// constant apart, so their columns take no registers.
template <DType kType, class Held, int kPacks, class Visit>
__device__ void for_each_own(Held (&packs)[kPacks], int first, int end, Visit visit) {
  constexpr int kWidth = kPackWidth<kType>;
  const int own_first = first + (own_warp() * kPacks * kWarp + own_lane()) * kWidth;
#pragma unroll
  for (int i = 0; i < kPacks; ++i) {
    if (i * kWarp * kWidth < end - own_first) visit(int64_t{own_first} + i * kWarp * kWidth, packs[i]);
  }
}

template <DType kType>
struct OnlineSoftmax {
  float maximum = Max::kIdentity;
  float sum = 0;

  template <class Held, int kPacks>
  __device__ void add(Held (&packs)[kPacks], int first, int end) {
    for_each_own<kType>(packs, first, end, [&](int64_t, Held& pack) {
      const auto values = pack.floats();
      const float old_maximum = maximum;
#pragma unroll
      for (int i = 0; i < kPackWidth<kType>; ++i) maximum = fmaxf(maximum, values[i]);
      sum = sum * exp_for<kType>(old_maximum - maximum) + sum_of(exp_above<kType>(maximum, values));
    });
  }
};

// The first `kept_cols` of a row are whole, aligned packs of the vocabulary. Capped logits are all streamed, because
// tanh leaves no registers to keep them in.
template <DType kType, bool kCapped>
__global__ void __launch_bounds__(kMaxThreads)
    cross_entropy_kernel(Tensor losses, Tensor logits, Tensor targets, int vocab_size, int kept_cols,
                         bool differentiates, RowWeights weights, float cap) {
  constexpr int kWidth = kPackWidth<kType>;
  if constexpr (kCapped) kept_cols = 0;
  const int64_t row = blockIdx.x;
  const int target = element<int32_t>(targets, row);
  // Read ahead of the barriers below, after which another thread may overwrite it.
  float target_logit = threadIdx.x == 0 ? to_float<kType>(*address_of<Stored<kType>>(logits, row, target)) : 0;
  if constexpr (kCapped) target_logit = soft_capped(Floats<1>{target_logit}, cap)[0];
  const auto stream_up_to = [&](int end, auto use) {
#pragma unroll 1
    for (int first = kept_cols; first < end; first += kStreamedPacks * blockDim.x * kWidth) {
      StreamedPack<kType> packs[kStreamedPacks];
      for_each_own<kType>(packs, first, end,
                          [&](int64_t col, auto& pack) { pack.values = load<kType>(logits, row, col); });
      for_each_own<kType>(packs, first, end, [&](int64_t col, auto& pack) {
        if constexpr (kCapped) pack.values = soft_capped(pack.values, cap);
        pack.values = fill_from(vocab_size - col, -INFINITY, pack.values);
      });
      use(packs, first);
    }
  };

  OnlineSoftmax<kType> own;
  stream_up_to(vocab_size, [&](auto& packs, int first) { own.add(packs, first, vocab_size); });
  KeptPack<kType> kept[kKeptPacks];
  for_each_own<kType>(kept, 0, kept_cols, [&](int64_t col, auto& pack) {
    pack.words = *reinterpret_cast<const Pack<uint32_t, 4>*>(address_of<Stored<kType>>(logits, row, col));
  });
  own.add(kept, 0, kept_cols);
  const float row_max = reduce_block<Max>(own.maximum);
  const float row_sum = reduce_block<Sum>(own.sum * expf(own.maximum - row_max));
  if (threadIdx.x == 0) element<float>(losses, row) = logf(row_sum) + (row_max - target_logit);
  if (!differentiates) return;

  const float scale = weights.each.data == nullptr ? weights.scale : weights.scale * element<float>(weights.each, row);
  const float inverse_sum = 1 / row_sum;
  const auto gradient_at = [&](int64_t col, auto& pack) {
    const int target_at = target - static_cast<int>(col);
    Floats<kWidth> errors = inverse_sum * exp_above<kType>(row_max, pack.floats());
#pragma unroll
    for (int i = 0; i < kWidth; ++i) errors[i] -= i == target_at ? 1 : 0;
    if constexpr (kCapped) errors = errors * map([=](float x) { return 1 - (x / cap) * (x / cap); }, pack.floats());
    return scale * errors;
  };
  for_each_own<kType>(kept, 0, kept_cols, [&](int64_t col, auto& pack) {
    store<kType, Fit::whole>(logits, row, col, gradient_at(col, pack));
  });
  const int cols = static_cast<int>(logits.cols);
  stream_up_to(cols, [&](auto& packs, int first) {
    for_each_own<kType>(packs, first, cols, [&](int64_t col, auto& pack) {
      store<kType>(logits, row, col, fill_from(vocab_size - col, 0, gradient_at(col, pack)));
    });
  });
}

}  // namespace

void CudaBackend::cross_entropy(Tensor losses, Tensor logits, Tensor targets, LogitColumns vocabulary,
                                const std::optional<RowWeights>& weights) {
  expect(logits.cols <= kGiB, "a vocabulary has at most 2^30 tokens");
  with_dtype(logits.dtype, [&]<DType kType>() {
    constexpr int kWidth = kPackWidth<kType>;
    const int threads = threads_for(vocabulary.size, kWidth * kKeptPacks, kMaxThreads);
    const int size = static_cast<int>(vocabulary.size);
    const int kept_cols =
        has_aligned_packs(logits, kWidth) ? kWidth * std::min(size / kWidth, threads * kKeptPacks) : 0;
    const auto run = [&]<bool kCapped>(std::bool_constant<kCapped>) {
      launch<cross_entropy_kernel<kType, kCapped>>(stream(), {dim3(logits.rows), dim3(threads)}, losses, logits,
                                                   targets, size, kept_cols, weights.has_value(),
                                                   weights.value_or(RowWeights{}), vocabulary.softcap);
    };
    if (vocabulary.softcap > 0) return run(std::true_type());
    run(std::false_type());
  });
}

}  // namespace finetune::cuda
