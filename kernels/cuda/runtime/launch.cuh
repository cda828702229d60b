// How kernels are launched, and how an element-wise kernel spreads its threads over a matrix.
#pragma once

#include <algorithm>

#include "core/arithmetic.hpp"
#include "core/tensor.hpp"
#include "cuda/runtime/kernel_list.hpp"
#include "cuda/runtime/status.hpp"

namespace finetune::cuda {

constexpr int kWarp = 32;
constexpr int kMaxBlock = 1024;
constexpr int64_t kMaxGridY = 65535;

// In a one-dimensional block.
inline __device__ int own_lane() { return threadIdx.x % kWarp; }
inline __device__ int own_warp() { return threadIdx.x / kWarp; }

struct Grid {
  dim3 blocks;
  dim3 threads;
  int shared_bytes = 0;  // dynamic
};

inline bool add_to_kernel_list(const void* kernel) {
  kernel_list().kernels.push_back(kernel);
  kernel_list().architectures = {__CUDA_ARCH_LIST__};
  return true;
}

template <auto kKernel>
const bool kListed = add_to_kernel_list(reinterpret_cast<const void*>(kKernel));

// A grid with no blocks does nothing, so launchers need no case for empty tensors.
template <auto kKernel, class... Arguments>
void launch(cudaStream_t stream, Grid grid, const Arguments&... arguments) {
  static_cast<void>(kListed<kKernel>);
  if (grid.blocks.x == 0 || grid.blocks.y == 0) return;
  // Past 48 KiB with what it declares itself, a kernel has to be allowed its shared memory.
  if (grid.shared_bytes > 32 * kKiB) {
    check(cudaFuncSetAttribute(kKernel, cudaFuncAttributeMaxDynamicSharedMemorySize, grid.shared_bytes),
          "giving a kernel its shared memory");
  }
  kKernel<<<grid.blocks, grid.threads, grid.shared_bytes, stream>>>(arguments...);
  check(cudaGetLastError(), "launching a kernel");
}

// Whole warps: a thread for every `width` of `cols` elements, as far as `most` threads go.
inline int threads_for(int64_t cols, int width, int most) {
  return static_cast<int>(std::clamp<int64_t>(round_up(ceil_div(cols, width), kWarp), kWarp, most));
}

// A thread for each pack of `width` columns in each `depth` rows. Warps lie along rows, so their accesses are
// contiguous.
inline Grid pack_grid(const Tensor& shape, int width, int depth = 1) {
  constexpr int kThreads = 256;
  const int across = threads_for(shape.cols, width, kThreads);
  const int down = kThreads / across;
  return {dim3(ceil_div(shape.cols, across * width), std::min(ceil_div(shape.rows, down * depth), kMaxGridY)),
          dim3(across, down)};
}

// Where this thread's packs start in a `pack_grid`.
template <int kWidth>
__device__ int64_t own_pack_col() {
  return (int64_t{blockIdx.x} * blockDim.x + threadIdx.x) * kWidth;
}

// Calls visit(row, col) for this thread's packs in a `pack_grid`.
template <int kWidth, class Visit>
__device__ void for_each_pack(const Tensor& shape, Visit visit) {
  const int64_t col = own_pack_col<kWidth>();
  if (col >= shape.cols) return;
#pragma unroll 1
  for (int64_t row = blockIdx.y * blockDim.y + threadIdx.y; row < shape.rows; row += gridDim.y * blockDim.y) {
    visit(row, col);
  }
}

// Views dense tensors as single rows, which stay aligned however awkward their width was.
template <class... Tensors>
void flatten_if_dense(Tensors&... tensors) {
  if ((tensors.is_dense() && ...)) ((tensors = tensors.flat()), ...);
}

}  // namespace finetune::cuda
