// The choice of each row's next token, so that only tokens leave the card. A block does all of a row, which stays in
// the second-level cache. Nothing is sorted: top-k and top-p each come down to a least weight, which is searched for.
#include <cmath>

#include "cuda/runtime/cuda_backend.hpp"
#include "cuda/runtime/pack.cuh"
#include "cuda/runtime/reduce.cuh"

namespace finetune::cuda {
namespace {

// The whole block makes each call.
struct Row {
  template <class Visit>
  __device__ void for_each_own(Visit visit) const {
#pragma unroll 1
    for (int id = threadIdx.x; id < size; id += blockDim.x) visit(id, values[id]);
  }

  template <class Term>
  __device__ float sum(Term term) const {
    float own = 0;
    for_each_own([&](int, float value) { own += term(value); });
    return reduce_block<Sum>(own);
  }

  __device__ float total_from(float least) const {
    return sum([=](float weight) { return weight >= least ? weight : 0; });
  }

  // The greatest weight such that those which are no less number, or else weigh, at least `wanted`. Floats that are
  // not negative have the order of their bits, so it is found a bit at a time.
  __device__ float least_weight_kept(float wanted, bool counted) const {
    unsigned bits = 0;
#pragma unroll 1
    for (unsigned bit = 1U << 29; bit > 0; bit /= 2) {
      const float border = __uint_as_float(bits | bit);
      if (sum([=](float weight) { return weight < border ? 0 : counted ? 1 : weight; }) >= wanted) bits |= bit;
    }
    return __uint_as_float(bits);
  }

  // Each thread adds up a run of tokens. The first thread then finds the run, and in it the token.
  __device__ int token_at(float draw, float least, int fallback) const {
    __shared__ float of_run[kMaxBlock];
    const int run = (size + blockDim.x - 1) / blockDim.x;
    const auto kept = [&](int id) { return id < size && values[id] >= least ? values[id] : 0; };
    float own = 0;
#pragma unroll 1
    for (int i = 0; i < run; ++i) own += kept(threadIdx.x * run + i);
    of_run[threadIdx.x] = own;
    float left = draw * reduce_block<Sum>(own);
    if (threadIdx.x > 0) return fallback;
    int first = 0;
#pragma unroll 1
    for (int thread = 0; thread < blockDim.x && left >= of_run[thread]; ++thread, first += run) left -= of_run[thread];
#pragma unroll 1
    for (int id = first; id < size; ++id) {
      if ((left -= kept(id)) < 0) return id;
    }
    return fallback;
  }

  float* values;
  int size;
};

__global__ void __launch_bounds__(kMaxBlock)
    sample_kernel(Tensor tokens, Tensor logits, Sampling sampling, SampledRows rows) {
  const Row row{address_of<float>(logits, blockIdx.x, 0), static_cast<int>(logits.cols)};
  const float faults = row.sum([](float logit) { return isfinite(logit) ? 0.0F : 1.0F; });

  const int first_listed = blockIdx.x > 0 ? element<int32_t>(rows.list_ends, blockIdx.x - 1) : 0;
  for (int at = first_listed + threadIdx.x; at < element<int32_t>(rows.list_ends, blockIdx.x); at += blockDim.x) {
    const int id = element<int32_t>(rows.listed, at);
    float& logit = row.values[id < 0 ? ~id : id];
    logit = id < 0 ? -INFINITY : logit < 0 ? logit * sampling.repetition_penalty : logit / sampling.repetition_penalty;
  }
  __syncthreads();

  float own_max = Max::kIdentity;
  float own_token = 0;
  row.for_each_own([&](int id, float logit) {
    if (logit > own_max) own_token = static_cast<float>(id);
    own_max = fmaxf(own_max, logit);
  });
  const float largest = reduce_block<Max>(own_max);
  int token = static_cast<int>(-reduce_block<Max>(own_max == largest ? -own_token : Max::kIdentity));

  if (sampling.temperature > 0) {
    row.for_each_own([&](int, float& logit) { logit = expf((logit - largest) / sampling.temperature); });
    __syncthreads();
    float least = sampling.top_k > 0 ? row.least_weight_kept(static_cast<float>(sampling.top_k), /*counted=*/true) : 0;
    if (sampling.top_p < 1)
      least = fmaxf(least, row.least_weight_kept(sampling.top_p * row.total_from(least), /*counted=*/false));
    token = row.token_at(element<float>(rows.draws, blockIdx.x), fmaxf(least, sampling.min_p), token);
  }
  if (threadIdx.x == 0) element<float>(tokens, blockIdx.x) = faults > 0 ? NAN : static_cast<float>(token);
}

}  // namespace

void CudaBackend::sample(Tensor tokens, Tensor logits, const Sampling& sampling, const SampledRows& rows) {
  const Grid grid{dim3(logits.rows), dim3(threads_for(logits.cols, 4, kMaxBlock))};
  launch<sample_kernel>(stream(), grid, tokens, logits, sampling, rows);
}

}  // namespace finetune::cuda
