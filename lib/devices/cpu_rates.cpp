#include "devices/cpu_rates.hpp"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <numeric>

#include "backend/arena.hpp"
#include "cpu/open.hpp"
#include "devices/cards.hpp"

namespace finetune {
namespace {

// The least of a few tries, because the first touches the memory and compiles the code.
template <class Work>
double seconds_of(const Work& work) {
  constexpr int kTries = 3;
  double least = INFINITY;
  for (int i = 0; i < kTries; ++i) {
    const auto start = std::chrono::steady_clock::now();
    work();
    least = std::min(least, std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  return least;
}

}  // namespace

Rates measure_cpu_rates(const DeviceInfo& cpu, DType precision) {
  constexpr int64_t kTokens = 512, kWidth = 768, kOutputs = 1536, kHeadSize = 64;
  // More than the caches hold.
  constexpr int64_t kStreamed = 16 * kMiB;
  const std::unique_ptr<Backend> device = cpu::open(cpu.threads);
  Arena arena(*device, Place::device, 128 * kMiB);
  const auto zeros = [&](DType dtype, int64_t rows, int64_t cols) {
    const Tensor tensor = arena.take(Use::activations, dtype, rows, cols);
    device->zero(tensor);
    return tensor;
  };
  Rates rates = rates_of(cpu, precision);

  const Tensor x = zeros(precision, kTokens, kWidth);
  const Tensor y = zeros(precision, kTokens, kOutputs);
  const Tensor weight = zeros(precision, kOutputs, kWidth);
  const Tensor weight_gradient = zeros(DType::f32, kOutputs, kWidth);
  rates.gemm_flops = 3 * 2.0 * kTokens * kWidth * kOutputs / seconds_of([&] {
                       device->matmul(y, x, weight, {.transpose_b = true});
                       device->matmul(x, y, weight, {});
                       device->matmul(weight_gradient, y, x, {.transpose_a = true, .write = Write::add});
                     });

  const Tensor window_left = zeros(DType::i32, 1, kTokens);
  std::iota(window_left.row<int32_t>(), window_left.row<int32_t>() + kTokens, 0);
  const Attention attention{x, x, x, window_left, kHeadSize};
  const auto like_x = [&] { return zeros(precision, kTokens, kWidth); };
  const AttentionGradients gradients{like_x(), like_x(), like_x()};
  const Tensor out = like_x();
  const Tensor lse = zeros(DType::f32, kTokens, attention.heads());
  const Tensor scratch = zeros(DType::f32, kTokens, attention.heads());
  // Two GEMMs forwards and five backwards, each over half of the pairs.
  rates.attention_flops = 7.0 * kTokens * kTokens * kWidth / seconds_of([&] {
                            device->attention(out, lse, attention);
                            device->attention_backward(gradients, scratch, x, out, lse, attention);
                          });
  // The delta rule is made of fp32 tile products too.
  rates.delta_rule_flops = rates.attention_flops;

  const Tensor streamed = zeros(precision, kStreamed / kOutputs, kOutputs);
  rates.memory_bytes = 2 * static_cast<double>(streamed.bytes()) /
                       seconds_of([&] { device->activate(streamed, {streamed}, Activation::gelu_tanh); });
  return rates;
}

}  // namespace finetune
