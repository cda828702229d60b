// Column sums, for bias gradients, and the sum of a whole tensor, for losses and gradient norms. A large input takes
// two launches of one kernel: blocks leave partial sums in the workspace, and then those are summed. The split depends
// on the shape alone, so the bits are the same every time.
#include "cuda/ops/shared.hpp"
#include "cuda/runtime/cuda_backend.hpp"
#include "cuda/runtime/pack.cuh"
#include "cuda/runtime/reduce.cuh"

namespace finetune::cuda {
namespace {

constexpr int kWarpsDown = 8;
constexpr int64_t kRowsPerBand = 128;
constexpr int64_t kMaxBands = 256;

constexpr int kSumThreads = 256;
constexpr int64_t kElementsPerSumBlock = 16 * kSumThreads;
constexpr int64_t kMaxSumBlocks = 1024;

// A block takes a warp's width of packs in one band of rows, and writes row blockIdx.y of `sums`.
template <DType kType>
__global__ void column_sums_kernel(Tensor sums, Tensor x, int64_t band_rows, Write write) {
  constexpr int kWidth = kPackWidth<kType>;
  __shared__ Floats<4> of_warp[kWarpsDown][kWarp * kWidth / 4];
  const int64_t block_col = int64_t{blockIdx.x} * kWarp * kWidth;
  const int64_t end = min(x.rows, (blockIdx.y + 1) * band_rows);
  Floats<kWidth> sum = {};
  for (int64_t row = blockIdx.y * band_rows + threadIdx.y; row < end; row += kWarpsDown) {
    sum = sum + load<kType>(x, row, block_col + threadIdx.x * kWidth);
  }
#pragma unroll
  for (int i = 0; i < kWidth; i += 4) {
    of_warp[threadIdx.y][(threadIdx.x * kWidth + i) / 4] = {sum[i], sum[i + 1], sum[i + 2], sum[i + 3]};
  }
  __syncthreads();

  const int pack = threadIdx.y * kWarp + threadIdx.x;
  if (pack >= kWarp * kWidth / 4) return;
  const int64_t col = block_col + pack * 4;
  Floats<4> total = {};
#pragma unroll
  for (int warp = 0; warp < kWarpsDown; ++warp) total = total + of_warp[warp][pack];
  if (write == Write::add) total = total + load_fp32(sums, blockIdx.y, col);
  store_as(sums, blockIdx.y, col, total);
}

// Sums as many bands of `x` as `sums` has rows.
void sum_bands(cudaStream_t stream, Tensor sums, Tensor x, Write write) {
  const int64_t band_rows = ceil_div(x.rows, sums.rows);
  with_dtype(x.dtype, [&]<DType kType>() {
    const Grid grid{dim3(ceil_div(x.cols, kWarp * kPackWidth<kType>), sums.rows), dim3(kWarp, kWarpsDown)};
    launch<column_sums_kernel<kType>>(stream, grid, sums, x, band_rows, write);
  });
}

// Writes sums[blockIdx.x]. `x` is one row.
__global__ void sum_kernel(float* sums, Tensor x, Summand summand, Write write) {
  Floats<4> sum = {};
  for (int64_t col = (blockIdx.x * blockDim.x + threadIdx.x) * 4; col < x.cols; col += gridDim.x * blockDim.x * 4) {
    const Floats<4> values = load<4>(x, 0, col);
    sum = sum + (summand == Summand::squares ? values * values : values);
  }
  const float total = reduce_block<Sum>(sum_of(sum));
  if (threadIdx.x == 0) sums[blockIdx.x] = write == Write::add ? sums[blockIdx.x] + total : total;
}

}  // namespace

void add_column_sums_directly(cudaStream_t stream, Tensor sums, Tensor x) {
  sum_bands(stream, sums.flat(), x, Write::add);
}

void CudaBackend::add_column_sums(Tensor sums, Tensor x) {
  if (x.elements() == 0) return;
  const int64_t stride = round_up(x.cols, 4);
  const int64_t bands = std::min({ceil_div(x.rows, kRowsPerBand), kMaxBands, Workspace::kFloats / stride});
  if (bands > 1) {
    const Tensor per_band{workspace().floats, DType::f32, bands, x.cols, stride};
    sum_bands(stream(), per_band, x, Write::replace);
    x = per_band;
  }
  add_column_sums_directly(stream(), sums, x);
}

void CudaBackend::add_sum(Tensor total, Tensor x, Summand summand) {
  if (x.elements() == 0) return;
  x = x.flat();
  const int64_t blocks = std::min(ceil_div(x.cols, kElementsPerSumBlock), kMaxSumBlocks);
  if (blocks > 1) {
    launch<sum_kernel>(stream(), {dim3(blocks), dim3(kSumThreads)}, workspace().floats, x, summand, Write::replace);
    x = Tensor::dense(workspace().floats, DType::f32, 1, blocks);
    summand = Summand::values;
  }
  launch<sum_kernel>(stream(), {dim3(1), dim3(kSumThreads)}, total.row<float>(), x, summand, Write::add);
}

}  // namespace finetune::cuda
