// NF4 to floats. A thread writes one 16-byte pack. The levels sit in shared memory, one to a bank, where a warp's
// different look-ups are served at once; constant memory would serve them in turn.
#include "backend/nf4.hpp"
#include "cuda/runtime/cuda_backend.hpp"
#include "cuda/runtime/launch.cuh"
#include "cuda/runtime/pack.cuh"

namespace finetune::cuda {
namespace {

constexpr int kLevels = kNf4Levels.size();

template <DType kType>
__global__ void dequantise_kernel(Tensor out, Tensor codes, Tensor scales, Floats<kLevels> all_levels) {
  constexpr int kWidth = kPackWidth<kType>;
  __shared__ Floats<kLevels> levels;
  if (threadIdx.x == 0 && threadIdx.y == 0) levels = all_levels;
  __syncthreads();
  for_each_pack<kWidth>(out, [&](int64_t, int64_t col) {
    using Word = std::conditional_t<kWidth == 8, uint32_t, uint16_t>;
    const uint32_t word = element<Word>(codes, col / kWidth);
    const float scale = element<float>(scales, col / kNf4Block);
    Floats<kWidth> values;
#pragma unroll
    for (int i = 0; i < kWidth; ++i) values[i] = scale * levels[word >> 4 * (i ^ 1) & 15];
    store<kType>(out, 0, col, values);
  });
}

}  // namespace

void CudaBackend::dequantise(Tensor out, Tensor codes, Tensor scales) {
  Floats<kLevels> levels;
  std::copy(kNf4Levels.begin(), kNf4Levels.end(), levels.values);
  with_dtype(out.dtype, [&]<DType kType>() {
    launch<dequantise_kernel<kType>>(stream(), pack_grid(out, kPackWidth<kType>), out, codes, scales, levels);
  });
}

}  // namespace finetune::cuda
