// The greedy choice of a token, so that only the token leaves the card. One block does it all: a row of logits is
// small, and the penalties have to be in place before the maximum is taken.
#include <cmath>

#include "cuda/runtime/cuda_backend.hpp"
#include "cuda/runtime/pack.cuh"
#include "cuda/runtime/reduce.cuh"

namespace finetune::cuda {
namespace {

template <class Visit>
__device__ void for_each_own_column(const Tensor& vector, Visit visit) {
#pragma unroll 1
  for (int64_t col = threadIdx.x; col < vector.cols; col += blockDim.x) visit(col);
}

__global__ void __launch_bounds__(kMaxBlock) argmax_kernel(Tensor token, Tensor logits, LogitPenalties penalties) {
  float own_faults = 0;
  for_each_own_column(logits, [&](int64_t col) { own_faults += isfinite(element<float>(logits, col)) ? 0 : 1; });
  const float faults = reduce_block<Sum>(own_faults);

  for_each_own_column(penalties.repeated, [&](int64_t col) {
    float& logit = element<float>(logits, element<int32_t>(penalties.repeated, col));
    logit = logit < 0 ? logit * penalties.repetition_penalty : logit / penalties.repetition_penalty;
  });
  __syncthreads();
  for_each_own_column(penalties.banned, [&](int64_t col) {
    element<float>(logits, element<int32_t>(penalties.banned, col)) = -INFINITY;
  });
  __syncthreads();

  float own_max = Max::kIdentity;
  float own_token = 0;
  for_each_own_column(logits, [&](int64_t col) {
    const float logit = element<float>(logits, col);
    if (logit > own_max) own_token = static_cast<float>(col);
    own_max = fmaxf(own_max, logit);
  });
  const bool has_max = own_max == reduce_block<Max>(own_max);
  const float first = -reduce_block<Max>(has_max ? -own_token : Max::kIdentity);
  if (threadIdx.x == 0) element<float>(token, 0) = faults > 0 ? NAN : first;
}

}  // namespace

void CudaBackend::argmax(Tensor token, Tensor logits, const LogitPenalties& penalties) {
  launch<argmax_kernel>(stream(), {dim3(1), dim3(threads_for(logits.cols, 4, kMaxBlock))}, token, logits, penalties);
}

}  // namespace finetune::cuda
