// What Llama-style models and QLoRA add: SwiGLU and NF4.
#include <algorithm>
#include <cmath>

#include "backend/nf4.hpp"
#include "kernels/choices.hpp"

namespace finetune::test {
namespace {

// e^x / (1 + e^x) for negative x, so that the reference itself never overflows.
Estimate sigmoid(Estimate x) { return x.value < 0 ? exp(x) / (1 + exp(x)) : 1 / (1 + exp(0 - x)); }

// The outputs are silu(gate) * up, the gradients of `gate` and `up`, and the activation as the backward pass gives it
// back.
Run gating(DType dtype, const Matrix& gate, const Matrix& up, const Matrix& out_gradient) {
  return [=](Bench& bench) {
    Outputs out = {bench.blank(gate.rows, gate.cols, dtype), bench.place(gate, dtype), bench.place(up, dtype)};
    bench->swiglu(out[0], out[1], out[2]);
    out.push_back(bench.place(out_gradient, dtype));
    bench->swiglu_backward(bench.place(gate, dtype), bench.place(up, dtype), out[3], {});
    bench->swiglu_backward(out[1], out[2], out[3], out[3]);
    return out;
  };
}

std::string swiglu_faults(DType dtype, Layout layout, const Matrix& gate) {
  const Matrix up = random_matrix(2, gate.rows, gate.cols, dtype);
  const Matrix gradient = random_matrix(3, gate.rows, gate.cols, dtype);
  const auto silu_times = [](Estimate x, Estimate factor) { return x * sigmoid(x) * factor; };
  const auto gate_gradient = [](Estimate x, Estimate other, Estimate incoming) {
    return incoming * other * (sigmoid(x) + x * sigmoid(x) * (1 - sigmoid(x)));
  };
  return faults(layout, gating(dtype, gate, up, gradient),
                {stored_as(dtype, map(silu_times, gate, up)), stored_as(dtype, map(gate_gradient, gate, up, gradient)),
                 stored_as(dtype, map(silu_times, gate, gradient)), stored_as(dtype, map(silu_times, gate, up))});
}

struct Quantised {
  explicit Quantised(const std::vector<float>& values) : codes(values.size() / 2), scales(values.size() / kNf4Block) {
    quantise_nf4(values, codes.data(), scales.data());
  }

  int code(size_t index) const { return index % 2 == 0 ? codes[index / 2] / 16 : codes[index / 2] % 16; }

  std::vector<uint8_t> codes;
  std::vector<float> scales;
};

Run expanding(DType dtype, const Matrix& codes, const Matrix& scales) {
  return [=](Bench& bench) {
    const Tensor out = bench.blank(1, 2 * codes.cols, dtype);
    bench->dequantise(out, bench.place(codes, DType::u8), bench.place(scales));
    return Outputs{out};
  };
}

}  // namespace

TEST_CASE("swiglu and its gradients match their definitions", "[activation]") {
  CHOOSE_AWKWARD_SHAPE(shape);
  CHOOSE_FLOAT_DTYPE(dtype);
  CHECK(swiglu_faults(dtype, shape.layout, random_matrix(1, shape.rows, shape.cols, dtype, 6)) == kNone);
}

TEST_CASE("swiglu stays finite for huge gates and passes overflow on", "[activation]") {
  CHOOSE_FLOAT_DTYPE(dtype);
  Matrix gate(1, 9);
  gate.values = {0, 1e-6, -1e-6, 12, -12, 100, -100, 60000, -60000};
  CHECK(swiglu_faults(dtype, Layout::dense, rounded_to(dtype, gate)) == kNone);
  CHOOSE(poison, as<double>{}, kNan, kInfinity, -kInfinity);
  const Matrix ones(1, 9, 1);
  gate = ones;
  gate(0, 4) = poison;
  CHECK(all_overflow(gating(dtype, gate, ones, ones)));
  CHECK(all_overflow(gating(dtype, ones, gate, gate)));
}

TEST_CASE("NF4's levels are the quantiles that the QLoRA paper defines", "[nf4]") {
  // Eight below zero and nine from it on, evenly spaced in probability out to this share, and scaled to end at 1.
  constexpr double kOutermostShare = 0.9677083;
  constexpr double kOutermostQuantile = 1.8481308;
  for (size_t code = 0; code < kNf4Levels.size(); ++code) {
    const double steps = (static_cast<double>(code) - 7) / (code < 7 ? 7 : 8);
    const double share = 0.5 * std::erfc(-kNf4Levels[code] * kOutermostQuantile / std::sqrt(2.0));
    CHECK(std::abs(share - (0.5 + steps * (kOutermostShare - 0.5))) < 1e-6);
  }
}

TEST_CASE("quantise_nf4 scales each block by its largest magnitude and takes the nearest level", "[nf4]") {
  std::vector<float> values;
  for (const double spread : {1.0, 0.02, 3e4, 1e-20}) {
    for (const Estimate& x : random_matrix(values.size(), 5, kNf4Block, DType::f32, spread).values) {
      values.push_back(static_cast<float>(x.value));
    }
  }
  const Quantised quantised(values);
  std::vector<float> largest(quantised.scales.size());
  std::vector<int64_t> codes;
  std::vector<int64_t> nearest;
  for (size_t i = 0; i < values.size(); ++i) {
    largest[i / kNf4Block] = std::max(largest[i / kNf4Block], std::abs(values[i]));
    const double wanted = double{values[i]} / quantised.scales[i / kNf4Block];
    const auto nearer = [&](float a, float b) { return std::abs(a - wanted) < std::abs(b - wanted); };
    nearest.push_back(std::min_element(kNf4Levels.begin(), kNf4Levels.end(), nearer) - kNf4Levels.begin());
    codes.push_back(quantised.code(i));
  }
  CHECK(quantised.scales == largest);
  CHECK(codes == nearest);
}

TEST_CASE("quantise_nf4 keeps a block of zeros, and does not hide a weight that is not finite", "[nf4]") {
  CHOOSE(poison, as<double>{}, kNan, -kInfinity);
  std::vector<float> values(2 * kNf4Block);
  values[kNf4Block + 5] = static_cast<float>(poison);
  const Quantised quantised(values);
  CHECK(quantised.scales[0] == 0);
  CHECK(kNf4Levels[quantised.code(0)] == 0);
  CHECK_FALSE(std::isfinite(quantised.scales[1]));
  CHECK(all_overflow(expanding(DType::f16, Matrix(1, kNf4Block / 2, 0x77), Matrix(1, 1, poison))));
}

TEST_CASE("dequantise gives each code's level times its block's scale, high half first", "[nf4]") {
  CHOOSE(blocks, as<int64_t>{}, 0, 1, 9, 300);
  CHOOSE_FLOAT_DTYPE(dtype);
  const Matrix codes = random_matrix(1, 1, blocks * kNf4Block / 2, DType::u8, 128, 128);
  const Matrix scales = random_matrix(2, 1, blocks, DType::f32, 1, 1);
  const Matrix values = tabulate(1, 2 * codes.cols, [&](int64_t, int64_t col) {
    const auto byte = static_cast<size_t>(codes(0, col / 2).value);
    return scales(0, col / kNf4Block) * kNf4Levels[col % 2 == 0 ? byte / 16 : byte % 16];
  });
  CHECK(faults(Layout::dense, expanding(dtype, codes, scales), {rounded_to(dtype, values)}) == kNone);
}

}  // namespace finetune::test
