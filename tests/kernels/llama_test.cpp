// What Llama-style models and QLoRA add: gated linear units, scalings and NF4.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "backend/nf4.hpp"
#include "kernels/choices.hpp"

namespace finetune::test {
namespace {

// e^x / (1 + e^x) for negative x, so that the reference itself never overflows.
Estimate sigmoid(Estimate x) { return x.value < 0 ? exp(x) / (1 + exp(x)) : 1 / (1 + exp(0 - x)); }

// The outputs are the product, the gradients of `gate` and `up`, the product as the backward pass gives it back, and
// the rows' scales if there are any.
Run gating(DType dtype, const Matrix& gate, const Matrix& up, const Matrix& out_gradient,
           Activation activation = Activation::silu, bool scaled = false) {
  return [=](Bench& bench) {
    Outputs out = {bench.blank(gate.rows, gate.cols, dtype), bench.place(gate, dtype), bench.place(up, dtype)};
    const Gating how{activation, scaled ? bench.blank_dense(1, gate.rows) : Tensor{}};
    bench->glu(out[0], out[1], out[2], how);
    out.push_back(bench.place(out_gradient, dtype));
    bench->glu_backward(bench.place(gate, dtype), bench.place(up, dtype), out[3], {}, how);
    bench->glu_backward(out[1], out[2], out[3], out[3], how);
    if (scaled) out.push_back(how.row_scales);
    return out;
  };
}

// The value and the slope.
std::pair<Estimate, Estimate> gate_at(Estimate x, Activation activation) {
  if (activation == Activation::sigmoid) return {sigmoid(x), sigmoid(x) * (1 - sigmoid(x))};
  if (activation == Activation::silu) return {x * sigmoid(x), sigmoid(x) + x * sigmoid(x) * (1 - sigmoid(x))};
  const double linear = 2 * std::sqrt(2 / std::numbers::pi);
  const Estimate share = sigmoid(linear * x * (1 + 0.044715 * x * x));
  return {x * share, share + x * share * (1 - share) * linear * (1 + 3 * 0.044715 * x * x)};
}

// With an `up_spread` above 1, the rows are scaled.
std::string glu_faults(DType dtype, Layout layout, const Matrix& gate, Activation activation, double up_spread = 1) {
  const Matrix up = random_matrix(2, gate.rows, gate.cols, dtype, up_spread);
  const Matrix gradient = random_matrix(3, gate.rows, gate.cols, dtype);
  const Matrix values = map([&](Estimate x) { return gate_at(x, activation).first; }, gate);
  const Matrix slopes = map([&](Estimate x) { return gate_at(x, activation).second; }, gate);
  const auto times = std::multiplies<Estimate>();
  const Matrix products = map(times, values, up);
  Matrix scales(1, gate.rows, 1);
  for (int64_t row = 0; row < gate.rows && up_spread > 1; ++row) {
    double largest = 1;
    for (const Estimate& product : products.row(row)) largest = std::max(largest, std::abs(product.value));
    scales(0, row) = std::min(1.0, std::exp2(5 - std::floor(std::log2(largest))));
  }
  const auto scaled = [&](const Matrix& x) {
    return stored_as(dtype,
                     tabulate(x.rows, x.cols, [&](int64_t row, int64_t col) { return x(row, col) * scales(0, row); }));
  };
  std::vector<Matrix> expected{scaled(products), scaled(map(times, map(times, gradient, up), slopes)),
                               scaled(map(times, gradient, values)), scaled(products)};
  if (up_spread > 1) expected.push_back(scales);
  return faults(layout, gating(dtype, gate, up, gradient, activation, up_spread > 1), expected);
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

TEST_CASE("glu and its gradients match their definitions", "[activation]") {
  CHOOSE_AWKWARD_SHAPE(shape);
  CHOOSE_FLOAT_DTYPE(dtype);
  // The shapes take the activations in turn, to keep the cases few.
  const Activation activation = std::array{Activation::silu, Activation::gelu_tanh, Activation::sigmoid}.at(
      static_cast<size_t>(shape.rows + static_cast<int64_t>(dtype)) % 3);
  CHECK(glu_faults(dtype, shape.layout, random_matrix(1, shape.rows, shape.cols, dtype, 6), activation) == kNone);
}

TEST_CASE("glu scales rows whose products pass fp16's range, and leaves small ones alone", "[activation]") {
  CHOOSE(shape, Shape{3, 5, Layout::unaligned}, Shape{4, 2500, Layout::padded});
  CHOOSE(gate_spread, 0.01, 3000.0);
  const Matrix gate = random_matrix(1, shape.rows, shape.cols, DType::f16, gate_spread);
  CHECK(glu_faults(DType::f16, shape.layout, gate, Activation::gelu_tanh, 900) == kNone);
}

TEST_CASE("scale and soft_cap work in place", "[activation]") {
  CHOOSE_AWKWARD_SHAPE(shape);
  const Matrix x = random_matrix(1, shape.rows, shape.cols, DType::f32, 40);
  const Run run = [&](Bench& bench) {
    Outputs out = {bench.place(x), bench.place(x)};
    bench->scale(out[0], bench.place_dense(Matrix(1, 1, 0.375)));
    bench->soft_cap(out[1], 30);
    return out;
  };
  CHECK(faults(shape.layout, run,
               {map([](Estimate value) { return 0.375 * value; }, x),
                map([](Estimate value) { return 30 * tanh(value / 30); }, x)}) == kNone);
}

TEST_CASE("glu stays finite for huge gates and passes overflow on", "[activation]") {
  CHOOSE_FLOAT_DTYPE(dtype);
  Matrix gate(1, 9);
  gate.values = {0, 1e-6, -1e-6, 12, -12, 100, -100, 60000, -60000};
  CHECK(glu_faults(dtype, Layout::dense, rounded_to(dtype, gate), Activation::silu) == kNone);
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
