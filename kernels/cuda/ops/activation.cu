// The activations and gated linear units, and their derivatives. Bound by memory, so a thread takes 16-byte packs, and
// the choice of function is a branch that the whole grid shares.
#include "cuda/ops/bias.cuh"
#include "cuda/ops/soft_cap.cuh"
#include "cuda/runtime/cuda_backend.hpp"
#include "cuda/runtime/launch.cuh"
#include "cuda/runtime/pack.cuh"
#include "cuda/runtime/reduce.cuh"

namespace finetune::cuda {
namespace {

constexpr int kRowThreads = 256;
constexpr float kRootTwoOverPi = 0.7978845608028654F;
constexpr float kRootHalf = 0.7071067811865476F;
constexpr float kCubicTerm = 0.044715F;

template <DType kType>
__device__ float sigmoid(float x) {
  return reciprocal_for<kType>(1 + exp_for<kType>(-x));
}

// (1 + tanh(u)) / 2 is the logistic function of 2u, which takes one exponential and does not cancel for negative x.
template <DType kType>
__device__ float tanh_gate(float x) {
  return sigmoid<kType>(2 * kRootTwoOverPi * x * (1 + kCubicTerm * x * x));
}

__device__ float normal_share_below(float x) { return 0.5F * (1 + erff(kRootHalf * x)); }

template <DType kType>
__device__ float value_at(float x, Activation activation) {
  if (activation == Activation::silu) return x * sigmoid<kType>(x);
  if (activation == Activation::sigmoid) return sigmoid<kType>(x);
  if (activation == Activation::gelu_tanh) return x * tanh_gate<kType>(x);
  if (activation == Activation::gelu_erf) return x * normal_share_below(x);
  return x < 0 ? 0 : x;  // unlike fmaxf, this keeps NaN
}

template <DType kType>
__device__ float slope_at(float x, Activation activation) {
  if (activation == Activation::silu || activation == Activation::sigmoid) {
    const float share = sigmoid<kType>(x);
    return share * (activation == Activation::silu ? 1 + x * (1 - share) : 1 - share);
  }
  if (activation == Activation::gelu_tanh) {
    const float gate = tanh_gate<kType>(x);
    return gate + x * gate * (1 - gate) * 2 * kRootTwoOverPi * (1 + 3 * kCubicTerm * x * x);
  }
  if (activation == Activation::gelu_erf) {
    return normal_share_below(x) + x * 0.5F * kRootTwoOverPi * expf(-0.5F * x * x);
  }
  return x > 0 ? 1 : 0;
}

template <DType kType>
__global__ void activate_kernel(Tensor out, Biased x, Activation activation) {
  const auto bias = own_bias<kPackWidth<kType>>(x);
  for_each_pack<kPackWidth<kType>>(out, [&](int64_t row, int64_t col) {
    const auto inputs = load<kType>(x.values, row, col) + bias;
    store<kType>(out, row, col, map([&](float input) { return value_at<kType>(input, activation); }, inputs));
  });
}

template <DType kType>
__global__ void activate_backward_kernel(Tensor gradient, Biased x, Activation activation, Tensor out) {
  const auto bias = own_bias<kPackWidth<kType>>(x);
  for_each_pack<kPackWidth<kType>>(gradient, [&](int64_t row, int64_t col) {
    const auto inputs = load<kType>(x.values, row, col) + bias;
    const auto incoming = load<kType>(gradient, row, col);
    const auto slopes = map([&](float input) { return slope_at<kType>(input, activation); }, inputs);
    store<kType>(gradient, row, col, slopes * incoming);
    if (out.data == nullptr) return;
    store<kType>(out, row, col, map([&](float input) { return value_at<kType>(input, activation); }, inputs));
  });
}

template <DType kType>
__device__ Floats<kPackWidth<kType>> gated(Tensor gate, Tensor up, int64_t row, int64_t col, Activation activation) {
  const auto gates = load<kType>(gate, row, col);
  const auto ups = load<kType>(up, row, col);
  return map([&](float input) { return value_at<kType>(input, activation); }, gates) * ups;
}

template <DType kType>
__global__ void glu_kernel(Tensor out, Tensor gate, Tensor up, Activation activation) {
  for_each_pack<kPackWidth<kType>>(out, [&](int64_t row, int64_t col) {
    store<kType>(out, row, col, gated<kType>(gate, up, row, col, activation));
  });
}

// A block takes a row, and writes it as it looks for the largest product. Only a row that needs a scale is done again.
template <DType kType>
__global__ void scaled_glu_kernel(Tensor out, Tensor gate, Tensor up, Gating gating) {
  constexpr int kWidth = kPackWidth<kType>;
  const int64_t row = blockIdx.x;
  float largest = 0;
  const auto write_row = [&](float scale) {
#pragma unroll 1
    for (int64_t col = threadIdx.x * kWidth; col < out.cols; col += blockDim.x * kWidth) {
      const auto products = gated<kType>(gate, up, row, col, gating.activation);
#pragma unroll
      for (int i = 0; i < kWidth; ++i) largest = fmaxf(largest, fabsf(products[i]));
      store<kType>(out, row, col, scale * products);
    }
  };
  write_row(1);
  const float scale = row_scale(reduce_block<Max>(largest));
  if (threadIdx.x == 0) element<float>(gating.row_scales, row) = scale;
  if (scale != 1) write_row(scale);
}

template <DType kType>
__global__ void glu_backward_kernel(Tensor gate, Tensor up, Tensor out_gradient, Tensor out, Gating gating) {
  for_each_pack<kPackWidth<kType>>(gate, [&](int64_t row, int64_t col) {
    const float scale = gating.row_scales.data != nullptr ? element<float>(gating.row_scales, row) : 1;
    const auto gates = load<kType>(gate, row, col);
    const auto ups = load<kType>(up, row, col);
    const auto incoming = scale * load<kType>(out_gradient, row, col);
    const auto values = map([&](float input) { return value_at<kType>(input, gating.activation); }, gates);
    const auto slopes = map([&](float input) { return slope_at<kType>(input, gating.activation); }, gates);
    store<kType>(gate, row, col, incoming * ups * slopes);
    store<kType>(up, row, col, incoming * values);
    if (out.data != nullptr) store<kType>(out, row, col, scale * (values * ups));
  });
}

__global__ void soft_cap_kernel(Tensor x, float cap) {
  for_each_pack<4>(x,
                   [&](int64_t row, int64_t col) { store_as(x, row, col, soft_capped(load_fp32(x, row, col), cap)); });
}

}  // namespace

void CudaBackend::activate(Tensor out, Biased x, Activation activation) {
  with_dtype(out.dtype, [&]<DType kType>() {
    launch<activate_kernel<kType>>(stream(), biased_grid(x, kPackWidth<kType>), out, x, activation);
  });
}

void CudaBackend::activate_backward(Tensor gradient, Biased x, Activation activation, Tensor out) {
  with_dtype(gradient.dtype, [&]<DType kType>() {
    launch<activate_backward_kernel<kType>>(stream(), biased_grid(x, kPackWidth<kType>), gradient, x, activation, out);
  });
}

void CudaBackend::soft_cap(Tensor x, float cap) { launch<soft_cap_kernel>(stream(), pack_grid(x, 4), x, cap); }

void CudaBackend::glu(Tensor out, Tensor gate, Tensor up, const Gating& gating) {
  with_dtype(out.dtype, [&]<DType kType>() {
    if (gating.row_scales) {
      const Grid grid{dim3(out.rows), dim3(threads_for(out.cols, kPackWidth<kType>, kRowThreads))};
      return launch<scaled_glu_kernel<kType>>(stream(), grid, out, gate, up, gating);
    }
    launch<glu_kernel<kType>>(stream(), pack_grid(out, kPackWidth<kType>), out, gate, up, gating.activation);
  });
}

void CudaBackend::glu_backward(Tensor gate, Tensor up, Tensor out_gradient, Tensor out, const Gating& gating) {
  with_dtype(up.dtype, [&]<DType kType>() {
    launch<glu_backward_kernel<kType>>(stream(), pack_grid(up, kPackWidth<kType>), gate, up, out_gradient, out, gating);
  });
}

}  // namespace finetune::cuda
