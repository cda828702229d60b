// The short convolution. A task takes a band of channels down all the tokens, so the sums of its parameters' gradients
// do not depend on the threads.
#include "cpu/runtime/chunks.hpp"
#include "cpu/runtime/cpu_backend.hpp"
#include "cpu/simd/simd.hpp"

namespace finetune::cpu {
namespace {

// The last few rows of one band, found by their number.
class RowRing {
 public:
  float* operator[](int64_t row) { return rows_[static_cast<size_t>(row % kMaxTaps)].data(); }

 private:
  std::array<std::array<float, kBand>, kMaxTaps> rows_{};
};

// Slides down a band, a token at a time.
class Filter {
 public:
  Filter(const ShortConvolution& all, const Chunk& band)
      : all_(all), band_(band), taps_(all.weight.cols), cached_(all.x.rows - all.positions.cols) {
    for (int64_t i = 0; i < band.count; ++i) {
      for (int64_t lag = 0; lag < taps_; ++lag)
        weights[lag][i] = all.weight.row<float>(band.first + i)[taps_ - 1 - lag];
    }
    for (int64_t row = std::max<int64_t>(cached_ - taps_ + 1, 0); row < cached_; ++row) read(row);
  }

  Chunk at(int64_t row) const { return {row, band_.first, band_.count}; }
  // How many inputs the token sees, its own included.
  int64_t reach(int64_t token) const { return std::min<int64_t>(taps_, all_.positions.row<int32_t>()[token] + 1); }

  void apply(float* out, int64_t token) {
    const int64_t row = cached_ + token;
    read(row);
    simd::multiply(out, weights[0], inputs[row], band_.count);
    for (int64_t lag = 1; lag < reach(token); ++lag)
      simd::multiply_add(out, out, weights[lag], inputs[row - lag], band_.count);
    if (all_.bias) simd::add_scaled(out, out, band_.of(all_.bias), 1, band_.count);
  }

  RowRing weights;  // by lag
  RowRing inputs;

 private:
  void read(int64_t row) {
    convert(inputs[row], DType::f32, all_.x.at(row, band_.first), all_.x.dtype, band_.count);
    if (all_.in_gate) simd::multiply(inputs[row], inputs[row], ChunkReader(all_.in_gate, at(row)).data(), band_.count);
  }

  const ShortConvolution& all_;
  Chunk band_;
  int64_t taps_;
  int64_t cached_;
};

void write_product(Tensor out, const Chunk& chunk, const float* values, Tensor factor) {
  write_chunk(out, chunk, [&](float* result) {
    if (!factor) return simd::scale(result, values, 1, chunk.count);
    simd::multiply(result, values, ChunkReader(factor, chunk).data(), chunk.count);
  });
}

void go_back(const ShortConvolutionGradients& gradients, Tensor out_gradient, const ShortConvolution& all,
             const Chunk& band) {
  Filter filter(all, band);
  RowRing input_gradients;
  RowRing weight_sums;
  std::array<float, kBand> bias_sums{};
  std::array<float, kBand> gradient{};
  const int64_t tokens = all.x.rows;
  for (int64_t token = 0; token < tokens + kMaxTaps; ++token) {
    // No later token sees this row, so its gradient is whole.
    if (const int64_t row = token - kMaxTaps; row >= 0) {
      write_product(gradients.x, filter.at(row), input_gradients[row], all.in_gate);
      if (all.in_gate) write_product(gradients.in_gate, filter.at(row), input_gradients[row], all.x);
      std::fill_n(input_gradients[row], kBand, 0.0F);
    }
    if (token >= tokens) continue;
    const Chunk chunk = filter.at(token);
    const ChunkReader incoming(out_gradient, chunk);
    filter.apply(gradient.data(), token);
    if (all.out_gate) {
      write_product(gradients.out_gate, chunk, gradient.data(), out_gradient);
      simd::multiply(gradient.data(), incoming.data(), ChunkReader(all.out_gate, chunk).data(), band.count);
    } else {
      simd::activate_backward(gradient.data(), incoming.data(), gradient.data(), Activation::silu, band.count);
    }
    for (int64_t lag = 0; lag < filter.reach(token); ++lag) {
      const int64_t row = token - lag;
      simd::multiply_add(input_gradients[row], input_gradients[row], filter.weights[lag], gradient.data(), band.count);
      if (gradients.weight)
        simd::multiply_add(weight_sums[lag], weight_sums[lag], filter.inputs[row], gradient.data(), band.count);
    }
    if (gradients.bias) simd::add_scaled(bias_sums.data(), bias_sums.data(), gradient.data(), 1, band.count);
  }
  const int64_t taps = gradients.weight.cols;
  for (int64_t i = 0; i < band.count; ++i) {
    for (int64_t lag = 0; lag < taps; ++lag)
      gradients.weight.row<float>(band.first + i)[taps - 1 - lag] += weight_sums[lag][i];
    if (gradients.bias) band.of(gradients.bias)[i] += bias_sums[i];
  }
}

}  // namespace

void CpuBackend::convolve(Tensor out, const ShortConvolution& convolution) {
  for_each_band(out, [&](const Chunk& band) {
    Filter filter(convolution, band);
    std::array<float, kBand> filtered{};
    for (int64_t token = 0; token < out.rows; ++token) {
      filter.apply(filtered.data(), token);
      if (!convolution.out_gate) simd::activate(filtered.data(), filtered.data(), Activation::silu, band.count);
      write_product(out, filter.at(token), filtered.data(), convolution.out_gate);
    }
  });
}

void CpuBackend::convolve_backward(const ShortConvolutionGradients& gradients, Tensor out_gradient,
                                   const ShortConvolution& convolution) {
  for_each_band(out_gradient, [&](const Chunk& band) { go_back(gradients, out_gradient, convolution, band); });
}

}  // namespace finetune::cpu
