// RoPE. A thread rotates four neighbouring pairs, which are a pack from each half of a head. Where there are tokens
// enough to fill the card it does so in several heads, and reads the angles once for all of them.
#include "cuda/runtime/cuda_backend.hpp"
#include "cuda/runtime/launch.cuh"
#include "cuda/runtime/pack.cuh"

namespace finetune::cuda {
namespace {

constexpr int64_t kMaxHeadsPerThread = 8;
constexpr int64_t kTokensPerFurtherHead = 32;

// Columns `first` to `first + count`, so that a pack stops at their end.
__device__ Tensor columns(const Tensor& tensor, int64_t first, int64_t count) {
  const int64_t bytes = tensor.dtype == DType::f32 ? 4 : 2;
  return {static_cast<char*>(tensor.data) + first * bytes, tensor.dtype, tensor.rows, count, tensor.stride};
}

// `pairs` is only a shape, with a column for each pair of the first few heads, each padded to `pairs_per_head`.
__global__ void rope_kernel(Tensor x, Rope rope, Tensor pairs, unsigned pairs_per_head) {
  const int64_t half = rope.table.cols / 2;
  const unsigned heads_at_once = static_cast<unsigned>(pairs.cols) / pairs_per_head;
  for_each_pack<4>(pairs, [&](int64_t row, int64_t col) {
    const int64_t first_head = static_cast<unsigned>(col) / pairs_per_head;
    const int64_t pair = col - first_head * pairs_per_head;
    const int64_t position = element<int32_t>(rope.positions, row);
    const Floats<4> cosines = load_fp32(columns(rope.table, 0, half), position, pair);
    const Floats<4> sines = (rope.inverse ? -1.0F : 1.0F) * load_fp32(columns(rope.table, half, half), position, pair);
#pragma unroll 1
    for (int64_t head = first_head; 2 * head * half < x.cols; head += heads_at_once) {
      const Tensor front = columns(x, 2 * head * half, half);
      const Tensor back = columns(x, (2 * head + 1) * half, half);
      const Floats<4> first = load<4>(front, row, pair);
      const Floats<4> second = load<4>(back, row, pair);
      store(front, row, pair, first * cosines + -1.0F * second * sines);
      store(back, row, pair, second * cosines + first * sines);
    }
  });
}

}  // namespace

void CudaBackend::rope(Tensor x, const Rope& rope) {
  if (x.elements() == 0) return;
  const int64_t pairs_per_head = round_up(rope.table.cols / 2, 4);
  const int64_t heads_per_thread = std::min(ceil_div(x.rows, kTokensPerFurtherHead), kMaxHeadsPerThread);
  const int64_t heads_at_once = ceil_div(x.cols / rope.table.cols, heads_per_thread);
  const Tensor pairs = Tensor::dense(nullptr, x.dtype, x.rows, heads_at_once * pairs_per_head);
  launch<rope_kernel>(stream(), pack_grid(pairs, 4), x, rope, pairs, static_cast<unsigned>(pairs_per_head));
}

}  // namespace finetune::cuda
