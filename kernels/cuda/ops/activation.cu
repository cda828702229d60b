// GELU, ReLU and SwiGLU, and their derivatives. Bound by memory, so a thread takes 16-byte packs, and the choice of
// function is a branch that the whole grid shares.
#include "cuda/ops/bias.cuh"
#include "cuda/runtime/cuda_backend.hpp"
#include "cuda/runtime/launch.cuh"
#include "cuda/runtime/pack.cuh"

namespace finetune::cuda {
namespace {

constexpr float kRootTwoOverPi = 0.7978845608028654F;
constexpr float kRootHalf = 0.7071067811865476F;
constexpr float kCubicTerm = 0.044715F;

__device__ float sigmoid(float x) { return 1 / (1 + expf(-x)); }

// (1 + tanh(u)) / 2 is the logistic function of 2u, which takes one exponential and does not cancel for negative x.
__device__ float tanh_gate(float x) { return sigmoid(2 * kRootTwoOverPi * x * (1 + kCubicTerm * x * x)); }

__device__ float normal_share_below(float x) { return 0.5F * (1 + erff(kRootHalf * x)); }

__device__ float value_at(float x, Activation activation) {
  if (activation == Activation::gelu_tanh) return x * tanh_gate(x);
  if (activation == Activation::gelu_erf) return x * normal_share_below(x);
  return x < 0 ? 0 : x;  // unlike fmaxf, this keeps NaN
}

__device__ float slope_at(float x, Activation activation) {
  if (activation == Activation::gelu_tanh) {
    const float gate = tanh_gate(x);
    return gate + x * gate * (1 - gate) * 2 * kRootTwoOverPi * (1 + 3 * kCubicTerm * x * x);
  }
  if (activation == Activation::gelu_erf) {
    return normal_share_below(x) + x * 0.5F * kRootTwoOverPi * expf(-0.5F * x * x);
  }
  return x > 0 ? 1 : 0;
}

template <int kWidth>
__global__ void activate_kernel(Tensor out, Biased x, Activation activation) {
  const Floats<kWidth> bias = own_bias<kWidth>(x);
  for_each_pack<kWidth>(out, [&](int64_t row, int64_t col) {
    const auto inputs = load<kWidth>(x.values, row, col) + bias;
    store(out, row, col, map([&](float input) { return value_at(input, activation); }, inputs));
  });
}

template <int kWidth>
__global__ void activate_backward_kernel(Tensor gradient, Biased x, Activation activation) {
  const Floats<kWidth> bias = own_bias<kWidth>(x);
  for_each_pack<kWidth>(gradient, [&](int64_t row, int64_t col) {
    const auto inputs = load<kWidth>(x.values, row, col) + bias;
    const auto slopes = map([&](float input) { return slope_at(input, activation); }, inputs);
    store(gradient, row, col, slopes * load<kWidth>(gradient, row, col));
  });
}

template <int kWidth>
__global__ void swiglu_kernel(Tensor out, Tensor gate, Tensor up) {
  for_each_pack<kWidth>(out, [&](int64_t row, int64_t col) {
    const auto gates = load<kWidth>(gate, row, col);
    store(out, row, col, gates * map(sigmoid, gates) * load<kWidth>(up, row, col));
  });
}

template <int kWidth>
__global__ void swiglu_backward_kernel(Tensor gate, Tensor up, Tensor out_gradient) {
  for_each_pack<kWidth>(gate, [&](int64_t row, int64_t col) {
    const auto gates = load<kWidth>(gate, row, col);
    const auto ups = load<kWidth>(up, row, col);
    const auto incoming = load<kWidth>(out_gradient, row, col);
    const auto shares = map(sigmoid, gates);
    const auto slopes = map([](float x, float share) { return share * (1 + x * (1 - share)); }, gates, shares);
    store(gate, row, col, incoming * ups * slopes);
    store(up, row, col, incoming * (gates * shares));
  });
}

}  // namespace

void CudaBackend::activate(Tensor out, Biased x, Activation activation) {
  if (out.dtype == DType::f32) return launch<activate_kernel<4>>(stream(), biased_grid(x, 4), out, x, activation);
  launch<activate_kernel<8>>(stream(), biased_grid(x, 8), out, x, activation);
}

void CudaBackend::activate_backward(Tensor gradient, Biased x, Activation activation) {
  if (gradient.dtype == DType::f32) {
    return launch<activate_backward_kernel<4>>(stream(), biased_grid(x, 4), gradient, x, activation);
  }
  launch<activate_backward_kernel<8>>(stream(), biased_grid(x, 8), gradient, x, activation);
}

void CudaBackend::swiglu(Tensor out, Tensor gate, Tensor up) {
  flatten_if_dense(out, gate, up);
  if (out.dtype == DType::f32) return launch<swiglu_kernel<4>>(stream(), pack_grid(out, 4), out, gate, up);
  launch<swiglu_kernel<8>>(stream(), pack_grid(out, 8), out, gate, up);
}

void CudaBackend::swiglu_backward(Tensor gate, Tensor up, Tensor out_gradient) {
  flatten_if_dense(gate, up, out_gradient);
  if (up.dtype == DType::f32)
    return launch<swiglu_backward_kernel<4>>(stream(), pack_grid(up, 4), gate, up, out_gradient);
  launch<swiglu_backward_kernel<8>>(stream(), pack_grid(up, 8), gate, up, out_gradient);
}

}  // namespace finetune::cuda
