// The short convolution. A thread takes a pack of channels down a band of tokens, with its taps and the last few inputs
// in registers. Each band leaves its part of the parameters' gradients in the workspace, and those are then summed.
#include "cuda/ops/shared.hpp"
#include "cuda/runtime/cuda_backend.hpp"
#include "cuda/runtime/launch.cuh"
#include "cuda/runtime/pack.cuh"

namespace finetune::cuda {
namespace {

constexpr int kFilterThreads = 128;
constexpr int64_t kMinBandTokens = 32;

using Channels = Floats<4>;

// This thread's channels, from the first token of its band on.
struct Filter {
  __device__ Filter(const ShortConvolution& all, int64_t band_tokens)
      : col(own_pack_col<4>()),
        first(blockIdx.y * band_tokens),
        end(min(first + band_tokens, all.positions.cols)),
        taps(static_cast<int>(all.weight.cols)) {
    if (all.bias.data != nullptr) bias = load_fp32(all.bias, 0, col);
    const int reach = reach_of(all, first);
#pragma unroll
    for (int lag = 0; lag < kMaxTaps; ++lag) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        if (lag < taps && col + i < all.x.cols)
          weights[lag][i] = *address_of<float>(all.weight, col + i, taps - 1 - lag);
      }
      if (lag > 0 && lag < reach) inputs[lag - 1] = input_of(all, first - lag);
    }
  }

  // How many inputs the token sees, its own included.
  __device__ int reach_of(const ShortConvolution& all, int64_t token) const {
    return min(taps, element<int32_t>(all.positions, token) + 1);
  }

  __device__ Channels input_of(const ShortConvolution& all, int64_t token) const {
    const int64_t row = token + all.x.rows - all.positions.cols;
    const Channels x = load<4>(all.x, row, col);
    return all.in_gate.data != nullptr ? x * load<4>(all.in_gate, row, col) : x;
  }

  // Moves on to the next token.
  __device__ Channels apply(const ShortConvolution& all, int64_t token, int reach) {
    Channels sum = bias;
#pragma unroll
    for (int lag = kMaxTaps - 1; lag >= 0; --lag) {
      inputs[lag] = lag > 0 ? inputs[lag - 1] : input_of(all, token);
      if (lag < reach) sum = sum + weights[lag] * inputs[lag];
    }
    return sum;
  }

  int64_t col, first, end;
  int taps;
  Channels bias = {};
  Channels weights[kMaxTaps] = {};  // by lag
  Channels inputs[kMaxTaps] = {};
};

// The hardware's division is two units in the last place off, and has no slow path that would take a call.
__device__ float logistic(float x) { return __fdividef(1, 1 + expf(-x)); }

__global__ void __launch_bounds__(kFilterThreads)
    convolve_kernel(Tensor out, ShortConvolution all, int64_t band_tokens) {
  if (own_pack_col<4>() >= out.cols) return;
  Filter filter(all, band_tokens);
#pragma unroll 1
  for (int64_t token = filter.first; token < filter.end; ++token) {
    const Channels y = filter.apply(all, token, filter.reach_of(all, token));
    const Channels gate = all.out_gate.data != nullptr ? load<4>(all.out_gate, token, filter.col) : map(logistic, y);
    store(out, token, filter.col, gate * y);
  }
}

// The parameters' gradients are those of each band here, a row for each. A band runs on into the next by the tokens
// that see its last.
__global__ void __launch_bounds__(kFilterThreads)
    convolve_backward_kernel(ShortConvolutionGradients gradients, Write write, Tensor out_gradient,
                             ShortConvolution all, int64_t band_tokens) {
  if (own_pack_col<4>() >= out_gradient.cols) return;
  Filter filter(all, band_tokens);
  const int64_t col = filter.col;
  const bool gated = all.out_gate.data != nullptr;
  Channels input_gradients[kMaxTaps] = {};  // by lag
  Channels weight_sums[kMaxTaps] = {};
  Channels bias_sum = {};
#pragma unroll 1
  for (int64_t token = filter.first; token < filter.end + kMaxTaps - 1; ++token) {
#pragma unroll
    for (int lag = kMaxTaps - 1; lag >= 0; --lag)
      input_gradients[lag] = lag > 0 ? input_gradients[lag - 1] : Channels{};
    if (token < out_gradient.rows) {
      const bool is_own = token < filter.end;
      const int reach = filter.reach_of(all, token);
      const Channels y = filter.apply(all, token, reach);
      const Channels incoming = load<4>(out_gradient, token, col);
      if (gated && is_own) store(gradients.out_gate, token, col, incoming * y);
      const auto silu_slope = [](float x) { return logistic(x) * (1 + x * (1 - logistic(x))); };
      const Channels gradient = incoming * (gated ? load<4>(all.out_gate, token, col) : map(silu_slope, y));
#pragma unroll
      for (int lag = 0; lag < kMaxTaps; ++lag) {
        if (lag < reach) input_gradients[lag] = input_gradients[lag] + filter.weights[lag] * gradient;
        if (lag < reach && is_own) weight_sums[lag] = weight_sums[lag] + filter.inputs[lag] * gradient;
      }
      if (is_own) bias_sum = bias_sum + gradient;
    }
    const int64_t row = token - (kMaxTaps - 1);
    if (row < filter.first) continue;
    const Channels whole = input_gradients[kMaxTaps - 1];
    store(gradients.x, row, col, gated ? whole * load<4>(all.in_gate, row, col) : whole);
    if (gated) store(gradients.in_gate, row, col, whole * load<4>(all.x, row, col));
  }

  const auto put = [&](const Tensor& sums, int64_t index, float value) {
    if (sums.data == nullptr) return;
    float* sum = address_of<float>(sums, blockIdx.y, index);
    *sum = write == Write::add ? *sum + value : value;
  };
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    if (col + i >= out_gradient.cols) continue;
    put(gradients.bias, col + i, bias_sum[i]);
#pragma unroll
    for (int lag = 0; lag < kMaxTaps; ++lag) {
      if (lag < filter.taps) put(gradients.weight, (col + i + 1) * filter.taps - 1 - lag, weight_sums[lag][i]);
    }
  }
}

int64_t tokens_per_band(Tensor shape, int64_t most_bands) {
  return std::max(kMinBandTokens, ceil_div(shape.rows, std::clamp<int64_t>(most_bands, 1, kMaxGridY)));
}

Grid band_grid(Tensor shape, int64_t band_tokens) {
  const int threads = threads_for(shape.cols, 4, kFilterThreads);
  return {dim3(ceil_div(shape.cols, 4 * threads), ceil_div(shape.rows, band_tokens)), dim3(threads)};
}

}  // namespace

void CudaBackend::convolve(Tensor out, const ShortConvolution& convolution) {
  const int64_t band_tokens = tokens_per_band(out, kMaxGridY);
  launch<convolve_kernel>(stream(), band_grid(out, band_tokens), out, convolution, band_tokens);
}

void CudaBackend::convolve_backward(const ShortConvolutionGradients& gradients, Tensor out_gradient,
                                    const ShortConvolution& convolution) {
  if (out_gradient.elements() == 0) return;
  const int64_t weights = round_up(gradients.weight.elements(), 4);
  const int64_t stride = weights + round_up(gradients.bias.elements(), 4);
  const int64_t band_tokens = tokens_per_band(out_gradient, stride > 0 ? Workspace::kFloats / stride : kMaxGridY);
  const Grid grid = band_grid(out_gradient, band_tokens);
  const int64_t bands = grid.blocks.y;
  ShortConvolutionGradients per_band = gradients;
  if (bands > 1) {
    if (gradients.weight)
      per_band.weight = {workspace().floats, DType::f32, bands, gradients.weight.elements(), stride};
    if (gradients.bias) per_band.bias = {workspace().floats + weights, DType::f32, bands, gradients.bias.cols, stride};
  }
  launch<convolve_backward_kernel>(stream(), grid, per_band, bands > 1 ? Write::replace : Write::add, out_gradient,
                                   convolution, band_tokens);
  if (bands == 1) return;
  if (gradients.weight) add_column_sums_directly(stream(), gradients.weight, per_band.weight);
  if (gradients.bias) add_column_sums_directly(stream(), gradients.bias, per_band.bias);
}

}  // namespace finetune::cuda
