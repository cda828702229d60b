// Element-wise operations, activations and embedding rows.
#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

#include "kernels/choices.hpp"

namespace finetune::test {
namespace {

constexpr double kCubicTerm = 0.044715;
const double kRootTwoOverPi = std::sqrt(2 / std::numbers::pi);

Estimate gelu_tanh_of(Estimate x) { return tanh(kRootTwoOverPi * (x + kCubicTerm * x * x * x)); }

Estimate normal_share_below(Estimate x) { return 0.5 * (1 + erf(x / std::numbers::sqrt2)); }

Estimate activated(Activation activation, Estimate x) {
  if (activation == Activation::gelu_tanh) return 0.5 * x * (1 + gelu_tanh_of(x));
  if (activation == Activation::gelu_erf) return x * normal_share_below(x);
  return x.value < 0 ? 0 : x;
}

Estimate slope(Activation activation, Estimate x) {
  if (activation == Activation::gelu_tanh) {
    const Estimate t = gelu_tanh_of(x);
    return 0.5 * (1 + t) + 0.5 * x * (1 - t * t) * kRootTwoOverPi * (1 + 3 * kCubicTerm * x * x);
  }
  if (activation == Activation::gelu_erf) {
    return normal_share_below(x) + x * exp(-0.5 * x * x) / std::sqrt(2 * std::numbers::pi);
  }
  return x.value > 0 ? 1 : 0;
}

Matrix row_with(const Numbers& values) {
  return tabulate(1, std::ssize(values), [&](int64_t, int64_t col) { return values[col]; });
}

Run copying(const Matrix& in, DType from, DType to) {
  return [=](Bench& bench) {
    const Tensor out = bench.blank(in.rows, in.cols, to);
    bench->copy(out, bench.place(in, from), Write::replace);
    return Outputs{out};
  };
}

// An empty `bias` stands for none.
Biased place_biased(Bench& bench, const Matrix& x, DType dtype, const Matrix& bias) {
  return {bench.place(x, dtype), bias.rows > 0 ? bench.place(bias) : Tensor{}};
}

Matrix plus_bias(const Matrix& x, const Matrix& bias) {
  if (bias.rows == 0) return x;
  return tabulate(x.rows, x.cols, [&](int64_t row, int64_t col) { return x(row, col) + bias(0, col); });
}

// The outputs are activation(x + bias) and the same in place, and then gradient * activation'(x + bias) without and
// with the activation that it gives back.
Run activating(Activation activation, DType dtype, const Matrix& x, const Matrix& gradient, const Matrix& bias = {}) {
  return [=](Bench& bench) {
    const Tensor out = bench.blank(x.rows, x.cols, dtype);
    const Biased in = place_biased(bench, x, dtype, bias);
    const Tensor scaled = bench.place(gradient, dtype);
    bench->activate(out, in, activation);
    bench->activate_backward(scaled, in, activation, {});
    const Tensor scaled_again = bench.place(gradient, dtype);
    const Tensor given_back = bench.place(x, dtype);
    bench->activate_backward(scaled_again, {given_back, in.bias}, activation, given_back);
    bench->activate(in.values, in, activation);
    return Outputs{out, in.values, scaled, scaled_again, given_back};
  };
}

std::string activation_faults(Activation activation, DType dtype, Layout layout, const Matrix& x,
                              const Matrix& bias = {}) {
  const Matrix inputs = plus_bias(x, bias);
  const Matrix gradient = random_matrix(2, x.rows, x.cols, dtype);
  const Matrix out = stored_as(dtype, map([&](Estimate input) { return activated(activation, input); }, inputs));
  const Matrix scaled = map([&](Estimate g, Estimate input) { return g * slope(activation, input); }, gradient, inputs);
  return faults(layout, activating(activation, dtype, x, gradient, bias),
                {out, out, stored_as(dtype, scaled), stored_as(dtype, scaled), out});
}

// The table is rows 2 to 6 of a larger one. Indices repeat, skip row 4, and fall on both sides of the slice.
struct Lookup {
  static constexpr int64_t kFirstRow = 2;
  static constexpr int64_t kRows = 5;
  static constexpr float kScale = 1.7F;

  explicit Lookup(int64_t tokens) {
    const std::vector<int32_t> cycle = {6, 2, 6, 7, 3, 1, 5, 6, 0, 2, 1000000};
    for (int64_t token = 0; token < tokens; ++token) indices.push_back(cycle[token % cycle.size()]);
  }

  int64_t row(int64_t token) const { return indices[token] - kFirstRow; }
  bool holds(int64_t token) const { return row(token) >= 0 && row(token) < kRows; }

  RowIndex place(Bench& bench) const {
    std::vector<int32_t> order(indices.size());
    std::iota(order.begin(), order.end(), 0);
    std::stable_sort(order.begin(), order.end(), [&](int32_t a, int32_t b) { return indices[a] < indices[b]; });
    return {bench.integers(indices), bench.integers(order), kFirstRow, kScale};
  }

  std::vector<int32_t> indices;
};

}  // namespace

TEST_CASE("zero clears a tensor of any dtype", "[elementwise]") {
  CHOOSE_AWKWARD_SHAPE(shape);
  CHOOSE(dtype, DType::f32, DType::f16, DType::bf16, DType::i32, DType::u8);
  const Run run = [&](Bench& bench) {
    const Tensor out = bench.blank(shape.rows, shape.cols, dtype);
    bench->zero(out);
    return Outputs{out};
  };
  CHECK(faults(shape.layout, run, {Matrix(shape.rows, shape.cols)}) == kNone);
}

TEST_CASE("copy converts between any two dtypes, rounding to nearest", "[elementwise]") {
  CHOOSE_AWKWARD_SHAPE(shape);
  CHOOSE_FLOAT_DTYPE(from);
  CHOOSE_FLOAT_DTYPE(to);
  const Matrix in = random_matrix(1, shape.rows, shape.cols, from, 100);
  CHECK(faults(shape.layout, copying(in, from, to), {rounded_to(to, in)}) == kNone);
}

TEST_CASE("copy adds to a 16-bit output", "[elementwise]") {
  CHOOSE(dtype, DType::f16, DType::bf16);
  const Matrix in = random_matrix(1, 5, 37);
  const Matrix before = random_matrix(2, 5, 37, dtype);
  const Run run = [&](Bench& bench) {
    const Tensor out = bench.place(before, dtype);
    bench->copy(out, bench.place(in), Write::add);
    return Outputs{out};
  };
  CHECK(faults(Layout::padded, run, {stored_as(dtype, before + in)}) == kNone);
}

TEST_CASE("copy keeps ties, subnormals, overflow and NaN as IEEE 754 says", "[elementwise]") {
  const Matrix in = row_with({1 + 0x1p-11, 1 + 0x3p-11, 1 + 0x1p-8, 1 + 0x3p-8, 0x3p-25, 65520, -kInfinity, kNan});
  const Matrix f16 = row_with({1, 1 + 0x1p-9, 1 + 0x1p-8, 1 + 0x3p-8, 0x1p-23, kInfinity, -kInfinity, kNan});
  const Matrix bf16 = row_with({1, 1, 1, 1 + 0x1p-6, 0x3p-25, 65536, -kInfinity, kNan});
  CHECK(faults(Layout::dense, copying(in, DType::f32, DType::f16), {f16}) == kNone);
  CHECK(faults(Layout::dense, copying(in, DType::f32, DType::bf16), {bf16}) == kNone);
  CHECK(faults(Layout::dense, copying(f16, DType::f16, DType::f32), {f16}) == kNone);
  CHECK(faults(Layout::dense, copying(bf16, DType::bf16, DType::f32), {bf16}) == kNone);
}

TEST_CASE("copy reaches more rows than a grid is tall", "[elementwise]") {
  // Rows this narrow go eight to a block.
  const Matrix in = random_matrix(1, 8 * 65535 + 9, 1);
  const Run run = [&](Bench& bench) {
    const Tensor pairs = bench.place(Matrix(in.rows, 2));
    bench->copy(pairs.slice_cols(1, 1), bench.place(in), Write::replace);
    return Outputs{pairs.slice_rows(in.rows - 20, 20)};
  };
  const auto last_rows = [&](int64_t row, int64_t col) { return col == 0 ? 0 : in(in.rows - 20 + row, 0); };
  CHECK(faults(Layout::dense, run, {tabulate(20, 2, last_rows)}) == kNone);
}

TEST_CASE("copy adds to an fp32 tensor", "[elementwise]") {
  CHOOSE_AWKWARD_SHAPE(shape);
  CHOOSE_FLOAT_DTYPE(dtype);
  const Matrix before = random_matrix(1, shape.rows, shape.cols);
  const Matrix in = random_matrix(2, shape.rows, shape.cols, dtype);
  const Run run = [&](Bench& bench) {
    const Tensor out = bench.place(before);
    bench->copy(out, bench.place(in, dtype), Write::add);
    return Outputs{out};
  };
  CHECK(faults(shape.layout, run, {before + in}) == kNone);
}

TEST_CASE("dropout follows its mask, with or without a bias and a residual, and in place", "[elementwise]") {
  CHOOSE_AWKWARD_SHAPE(shape);
  CHOOSE_FLOAT_DTYPE(dtype);
  CHOOSE(probability, 0.0F, 0.3F);
  CHOOSE(bias_rows, 0, 1);
  // Only some shapes take a scale, to keep the cases few.
  const float scale = shape.cols % 2 == 0 ? 1 : 0.22F;
  const DropoutPlan plan{probability};
  const Matrix values = random_matrix(1, shape.rows, shape.cols);
  const Matrix bias = random_matrix(3, bias_rows, shape.cols);
  const Matrix in = plus_bias(values, bias);
  const Matrix residual = random_matrix(2, shape.rows, shape.cols);
  const Matrix dropped = tabulate(
      in.rows, in.cols, [&](int64_t row, int64_t col) { return in(row, col) * plan.factor(row, 0, col) * scale; });
  const Run run = [&](Bench& bench) {
    const Dropout dropout = plan.place(bench, in.rows);
    const Biased biased = place_biased(bench, values, DType::f32, bias);
    Outputs out = {bench.blank(in.rows, in.cols, dtype), bench.blank(in.rows, in.cols, dtype), bench.place(residual),
                   biased.values};
    bench->dropout(out[0], biased, {}, dropout, scale);
    bench->dropout(out[1], biased, out[2], dropout, scale);
    bench->dropout(out[2], biased, out[2], dropout, scale);
    bench->dropout(out[3], biased, {}, dropout, scale);
    return out;
  };
  const Matrix joined = residual + dropped;
  CHECK(faults(shape.layout, run, {stored_as(dtype, dropped), stored_as(dtype, joined), joined, dropped}) == kNone);
}

TEST_CASE("activations and their slopes match their definitions, with or without a bias", "[activation]") {
  CHOOSE_AWKWARD_SHAPE(shape);
  CHOOSE_FLOAT_DTYPE(dtype);
  CHOOSE(activation, Activation::gelu_tanh, Activation::gelu_erf, Activation::relu);
  CHOOSE(bias_rows, 0, 1);
  const Matrix x = random_matrix(1, shape.rows, shape.cols, dtype, 6);
  CHECK(activation_faults(activation, dtype, shape.layout, x, random_matrix(3, bias_rows, shape.cols)) == kNone);
}

TEST_CASE("activations stay finite for huge inputs and pass overflow on", "[activation]") {
  CHOOSE_FLOAT_DTYPE(dtype);
  CHOOSE(activation, Activation::gelu_tanh, Activation::gelu_erf, Activation::relu);
  const Matrix extremes = rounded_to(dtype, row_with({0, 1e-6, -1e-6, 12, -12, 100, -100, 60000, -60000}));
  CHECK(activation_faults(activation, dtype, Layout::dense, extremes) == kNone);
  CHOOSE(poison, as<double>{}, kNan, kInfinity);
  const Matrix x = row_with({1, poison, 2});
  CHECK(all_overflow(activating(activation, dtype, x, row_with({poison, 1, 1}))));
  CHECK(all_overflow(activating(activation, dtype, row_with({1, 1, 2}), row_with({poison, 1, 1}), /*bias=*/x)));
}

TEST_CASE("gather_rows reads a slice of a table and leaves other tokens alone", "[rows]") {
  CHOOSE_AWKWARD_SHAPE(shape);
  CHOOSE_FLOAT_DTYPE(dtype);
  CHOOSE(write, Write::replace, Write::add);
  const Lookup lookup(shape.rows);
  const Matrix table = random_matrix(1, Lookup::kRows, shape.cols, dtype);
  const Matrix before = random_matrix(2, shape.rows, shape.cols);
  const Matrix after = tabulate(shape.rows, shape.cols, [&](int64_t token, int64_t col) {
    if (!lookup.holds(token)) return before(token, col);
    return Lookup::kScale * table(lookup.row(token), col) + (write == Write::add ? before(token, col) : 0);
  });
  const Run run = [&](Bench& bench) {
    const Tensor out = bench.place(before);
    bench->gather_rows(out, bench.place(table, dtype), lookup.place(bench), write);
    return Outputs{out};
  };
  CHECK(faults(shape.layout, run, {after}) == kNone);
}

TEST_CASE("scatter_add_rows adds every token that shares a row", "[rows]") {
  CHOOSE(shape, from_range(awkward_shapes()), Shape{500, 12});
  const Lookup lookup(shape.rows);
  const Matrix before = random_matrix(1, Lookup::kRows, shape.cols);
  const Matrix rows = random_matrix(2, shape.rows, shape.cols);
  const Matrix choices = tabulate(Lookup::kRows, shape.rows, [&](int64_t row, int64_t token) {
    return lookup.row(token) == row ? Lookup::kScale : 0;
  });
  const Run run = [&](Bench& bench) {
    const Tensor table = bench.place(before);
    bench->scatter_add_rows(table, bench.place(rows), lookup.place(bench));
    return Outputs{table};
  };
  CHECK(faults(shape.layout, run, {before + choices * rows}) == kNone);
}

TEST_CASE("dropout and embedding rows pass overflow on", "[elementwise][rows]") {
  CHOOSE(poison, as<double>{}, kNan, -kInfinity);
  CHECK(all_overflow([&](Bench& bench) {
    const Tensor poisoned = bench.place(Matrix(Lookup::kRows, 8, poison));
    const RowIndex choice = Lookup(Lookup::kRows).place(bench);
    Outputs out(3);
    for (Tensor& tensor : out) tensor = bench.place(Matrix(Lookup::kRows, 8));
    bench->dropout(out[0], {poisoned}, {}, DropoutPlan{0.1F}.place(bench, Lookup::kRows), 1);
    bench->gather_rows(out[1], poisoned, choice, Write::replace);
    bench->scatter_add_rows(out[2], poisoned, choice);
    return out;
  }));
}

}  // namespace finetune::test
