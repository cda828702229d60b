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
  if (activation == Activation::gelu_tanh) return x * tanh_gate<kType>(x);
  if (activation == Activation::gelu_erf) return x * normal_share_below(x);
  return x < 0 ? 0 : x;  // unlike fmaxf, this keeps NaN
}

template <DType kType>
__device__ float slope_at(float x, Activation activation) {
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
__global__ void swiglu_kernel(Tensor out, Tensor gate, Tensor up) {
  for_each_pack<kPackWidth<kType>>(out, [&](int64_t row, int64_t col) {
    const auto gates = load<kType>(gate, row, col);
    const auto ups = load<kType>(up, row, col);
    store<kType>(out, row, col, gates * map(sigmoid<kType>, gates) * ups);
  });
}

template <DType kType>
__global__ void swiglu_backward_kernel(Tensor gate, Tensor up, Tensor out_gradient, Tensor out) {
  for_each_pack<kPackWidth<kType>>(gate, [&](int64_t row, int64_t col) {
    const auto gates = load<kType>(gate, row, col);
    const auto ups = load<kType>(up, row, col);
    const auto incoming = load<kType>(out_gradient, row, col);
    const auto shares = map(sigmoid<kType>, gates);
    const auto slopes = map([](float x, float share) { return share * (1 + x * (1 - share)); }, gates, shares);
    store<kType>(gate, row, col, incoming * ups * slopes);
    store<kType>(up, row, col, incoming * (gates * shares));
    if (out.data != nullptr) store<kType>(out, row, col, gates * shares * ups);
  });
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

void CudaBackend::swiglu(Tensor out, Tensor gate, Tensor up) {
  with_dtype(out.dtype, [&]<DType kType>() {
    launch<swiglu_kernel<kType>>(stream(), pack_grid(out, kPackWidth<kType>), out, gate, up);
  });
}

void CudaBackend::swiglu_backward(Tensor gate, Tensor up, Tensor out_gradient, Tensor out) {
  with_dtype(up.dtype, [&]<DType kType>() {
    launch<swiglu_backward_kernel<kType>>(stream(), pack_grid(up, kPackWidth<kType>), gate, up, out_gradient, out);
  });
}

}  // namespace finetune::cuda
