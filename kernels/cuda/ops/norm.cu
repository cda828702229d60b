// LayerNorm, RMSNorm and their backward pass. A block takes a row and a thread keeps one pack of it in registers, so a
// row of up to 4,096 is read once although the formulas pass over it several times. The rest of a wider row is read
// again. Forwards, an aligned row of up to 2,048 takes only a warp, and a block's rows share the parameters.
//
// The parameters' gradients are sums down the columns. Each block sums its own rows into the workspace, and a second
// launch adds the blocks up, so the order of the additions is fixed.
#include "core/contract.hpp"
#include "cuda/ops/dropout.cuh"
#include "cuda/ops/shared.hpp"
#include "cuda/runtime/cuda_backend.hpp"
#include "cuda/runtime/pack.cuh"
#include "cuda/runtime/reduce.cuh"

namespace finetune::cuda {
namespace {

constexpr int64_t kMaxNormCols = Workspace::kFloats / 2;
constexpr int kRowsPerBlock = 16;
constexpr int kPacksPerLane = 16;
constexpr int kPacksPerWarp = kPacksPerLane * kWarp;
// Fewer would fill a large card sooner, but each block's partial sums cost as much traffic as a row does.
constexpr int64_t kBackwardRowsPerBlock = 12;
constexpr int64_t kMaxBackwardBlocks = 1024;

__device__ int64_t first_col() { return threadIdx.x * 4; }

// Calls visit(col, read(col)) for this thread's packs of a row, where `kept` is what `read` gave for the first.
template <class Kept, class Read, class Visit>
__device__ void for_each_own_pack(int64_t cols, const Kept& kept, Read read, Visit visit) {
  visit(first_col(), kept);
#pragma unroll 1
  for (int64_t col = first_col() + blockDim.x * 4; col < cols; col += blockDim.x * 4) visit(col, read(col));
}

// x - mean, and zero past the end of the row.
__device__ Floats<4> centre(const Floats<4>& x, float mean, int64_t count) {
  return fill_from(count, 0, map([=](float value) { return value - mean; }, x));
}

__device__ Floats<4> biases_at(const Norm& norm, int64_t col) {
  return norm.bias.data != nullptr ? load_fp32(norm.bias, 0, col) : Floats<4>{};
}

__device__ Floats<4> weights_at(const Norm& norm, int64_t col) {
  return map([&](float weight) { return weight + norm.weight_offset; }, load_fp32(norm.weight, 0, col));
}

__device__ float inverse_deviation_of(float variance, const Norm& norm, int64_t row) {
  const float unit = norm.row_scales.data != nullptr ? element<float>(norm.row_scales, row) : 1;
  return 1 / sqrtf(variance + norm.epsilon * unit * unit);
}

template <DType kType>
__global__ void __launch_bounds__(kMaxBlock) norm_kernel(Tensor out, Tensor statistics, Tensor x, Norm norm) {
  const int64_t row = blockIdx.x;
  const auto read = [&](int64_t col) { return load_fp32(x, row, col); };
  const Floats<4> kept = read(first_col());

  float mean = 0;
  if (norm.kind == NormKind::layer) {
    for_each_own_pack(x.cols, kept, read, [&](int64_t, const Floats<4>& values) { mean += sum_of(values); });
    mean = reduce_block<Sum>(mean) / x.cols;
  }

  float squares = 0;
  for_each_own_pack(x.cols, kept, read, [&](int64_t col, const Floats<4>& values) {
    const Floats<4> centred = centre(values, mean, x.cols - col);
    squares += sum_of(centred * centred);
  });
  const float inverse_deviation = inverse_deviation_of(reduce_block<Sum>(squares) / x.cols, norm, row);

  for_each_own_pack(x.cols, kept, read, [&](int64_t col, const Floats<4>& values) {
    const Floats<4> normalised = inverse_deviation * centre(values, mean, 4);
    Floats<4> result = normalised * weights_at(norm, col) + biases_at(norm, col);
    if (norm.residual.data != nullptr) result = result + load_fp32(norm.residual, row, col);
    store<kType>(out, row, col, result);
  });
  if (threadIdx.x == 0) {
    element<float>(statistics, 2 * row) = mean;
    element<float>(statistics, 2 * row + 1) = inverse_deviation;
  }
}

template <DType kType>
__global__ void __launch_bounds__(kRowsPerBlock* kWarp)
    norm_by_warps_kernel(Tensor out, Tensor statistics, Tensor x, Norm norm) {
  static_assert(kRowsPerBlock == kPacksPerLane, "a thread fetches one pack of each parameter");
  __shared__ Floats<4> weights[kPacksPerWarp];
  __shared__ Floats<4> biases[kPacksPerWarp];
  const int64_t row = int64_t{blockIdx.x} * kRowsPerBlock + own_warp();
  const int packs = row < x.rows ? static_cast<int>(x.cols / 4) : 0;
  Floats<4> kept[kPacksPerLane];
  const auto for_each_kept = [&](auto visit) {
#pragma unroll
    for (int i = 0; i < kPacksPerLane; ++i) {
      if (i * kWarp + own_lane() < packs) visit(i * kWarp + own_lane(), kept[i]);
    }
  };
  for_each_kept([&](int pack, Floats<4>& values) { values = load_fp32<Fit::whole>(x, row, 4 * pack); });
  weights[threadIdx.x] = weights_at(norm, first_col());
  biases[threadIdx.x] = biases_at(norm, first_col());
  __syncthreads();
  if (row >= x.rows) return;

  float mean = 0;
  if (norm.kind == NormKind::layer) {
    for_each_kept([&](int, const Floats<4>& values) { mean += sum_of(values); });
    mean = reduce_lanes<Sum>(mean) / x.cols;
  }
  float squares = 0;
  for_each_kept([&](int, Floats<4>& values) {
    values = centre(values, mean, 4);
    squares += sum_of(values * values);
  });
  const float inverse_deviation = inverse_deviation_of(reduce_lanes<Sum>(squares) / x.cols, norm, row);
  for_each_kept([&](int pack, const Floats<4>& centred) {
    store<kType, Fit::whole>(out, row, 4 * pack, inverse_deviation * centred * weights[pack] + biases[pack]);
  });
  if (own_lane() < 2) element<float>(statistics, 2 * row + own_lane()) = own_lane() == 0 ? mean : inverse_deviation;
}

struct BackwardPack {
  Floats<4> normalised;
  Floats<4> out_gradient;
  Floats<4> weight;
};

// A block's sums for one parameter. A thread's first pack stays in registers until the block's last row.
struct ColumnSums {
  Tensor per_block;  // absent when the parameter is frozen
  Floats<4> kept = {};

  __device__ void add(bool first_row, int64_t col, const Floats<4>& term) {
    if (col == first_col()) {
      kept = kept + term;
    } else if (per_block.data != nullptr) {
      store_as(per_block, blockIdx.x, col, first_row ? term : term + load_fp32(per_block, blockIdx.x, col));
    }
  }

  __device__ void finish() const {
    if (per_block.data != nullptr) store_as(per_block, blockIdx.x, first_col(), kept);
  }
};

template <DType kType>
__global__ void __launch_bounds__(kMaxBlock)
    norm_backward_kernel(Tensor x_gradient, NormGradients per_block, Tensor out_gradient, Tensor statistics, Tensor x,
                         Norm norm, NormByproducts byproducts) {
  ColumnSums weight_sums{per_block.weight};
  ColumnSums bias_sums{per_block.bias};
  const Floats<4> kept_weight = weights_at(norm, first_col());
  __shared__ Floats<4> kept_biases[kMaxBlock];
  kept_biases[threadIdx.x] = biases_at(norm, first_col());
  for (int64_t row = blockIdx.x; row < x.rows; row += gridDim.x) {
    const float mean = element<float>(statistics, 2 * row);
    const float inverse_deviation = element<float>(statistics, 2 * row + 1);
    const auto read_with = [&](int64_t col, const Floats<4>& weights) {
      return BackwardPack{inverse_deviation * centre(load_fp32(x, row, col), mean, x.cols - col),
                          load<kType, 4>(out_gradient, row, col), weights};
    };
    const auto read = [&](int64_t col) { return read_with(col, weights_at(norm, col)); };
    const BackwardPack kept = read_with(first_col(), kept_weight);

    float sum = 0;
    float sum_along_x = 0;
    for_each_own_pack(x.cols, kept, read, [&](int64_t col, const BackwardPack& pack) {
      const Floats<4> weighted = pack.out_gradient * pack.weight;
      sum += sum_of(weighted);
      sum_along_x += sum_of(weighted * pack.normalised);
      weight_sums.add(row == blockIdx.x, col, pack.out_gradient * pack.normalised);
      bias_sums.add(row == blockIdx.x, col, pack.out_gradient);
    });
    const float shift = norm.kind == NormKind::layer ? reduce_block<Sum>(sum) / x.cols : 0;
    const float stretch = reduce_block<Sum>(sum_along_x) / x.cols;

    for_each_own_pack(x.cols, kept, read, [&](int64_t col, const BackwardPack& pack) {
      const auto projected =
          map([=](float weighted, float normalised) { return weighted - shift - normalised * stretch; },
              pack.out_gradient * pack.weight, pack.normalised);
      Floats<4> total = inverse_deviation * projected;
      if (x_gradient.data != nullptr) {
        total = load_fp32(x_gradient, row, col) + total;
        store_as(x_gradient, row, col, total);
      }
      if (byproducts.out.data != nullptr) {
        const Floats<4> biases = col == first_col() ? kept_biases[threadIdx.x] : biases_at(norm, col);
        store<kType>(byproducts.out, row, col, pack.normalised * pack.weight + biases);
      }
      const BranchGradient& branch = byproducts.branch;
      if (branch.values.data == nullptr) return;
      const DropoutMask mask(branch.dropout, row, 0);
#pragma unroll
      for (int i = 0; i < 4; ++i) total[i] *= branch.scale * mask[col + i];
      store(branch.values, row, col, total);
    });
  }
  weight_sums.finish();
  bias_sums.finish();
}

}  // namespace

void CudaBackend::norm(Tensor out, Tensor statistics, Tensor x, const Norm& norm) {
  if (x.elements() == 0) return;
  with_dtype(out.dtype, [&]<DType kType>() {
    const bool aligned = x.cols % 4 == 0 && has_aligned_packs(x, 4) && has_aligned_packs(out, 4);
    if (x.cols <= 4 * kPacksPerWarp && aligned && !norm.residual) {
      const Grid grid{dim3(ceil_div(x.rows, kRowsPerBlock)), dim3(kRowsPerBlock * kWarp)};
      return launch<norm_by_warps_kernel<kType>>(stream(), grid, out, statistics, x, norm);
    }
    launch<norm_kernel<kType>>(stream(), {dim3(x.rows), dim3(threads_for(x.cols, 4, kMaxBlock))}, out, statistics, x,
                               norm);
  });
}

void CudaBackend::norm_backward(Tensor x_gradient, const NormGradients& gradients, Tensor out_gradient,
                                Tensor statistics, Tensor x, const Norm& norm, const NormByproducts& byproducts) {
  expect(x.cols <= kMaxNormCols, "a row of each of a norm's gradients fits the workspace");
  if (x.elements() == 0) return;
  const int64_t stride = round_up(x.cols, 4);
  const int64_t blocks = std::min({ceil_div(x.rows, kBackwardRowsPerBlock), kMaxBackwardBlocks, kMaxNormCols / stride});
  NormGradients per_block;
  if (gradients.weight) per_block.weight = {workspace().floats, DType::f32, blocks, x.cols, stride};
  if (gradients.bias) per_block.bias = {workspace().floats + kMaxNormCols, DType::f32, blocks, x.cols, stride};
  with_dtype(out_gradient.dtype, [&]<DType kType>() {
    launch<norm_backward_kernel<kType>>(stream(), {dim3(blocks), dim3(threads_for(x.cols, 4, kMaxBlock))}, x_gradient,
                                        per_block, out_gradient, statistics, x, norm, byproducts);
  });
  if (gradients.weight) add_column_sums_directly(stream(), gradients.weight, per_block.weight);
  if (gradients.bias) add_column_sums_directly(stream(), gradients.bias, per_block.bias);
}

}  // namespace finetune::cuda
