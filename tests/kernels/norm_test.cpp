// LayerNorm and RMSNorm.
#include <algorithm>

#include "kernels/choices.hpp"

namespace finetune::test {
namespace {

struct NormCase {
  static constexpr float kEpsilon = 1e-5F;

  NormCase(int64_t rows, int64_t cols, double centre, NormKind chosen_kind)
      : kind(chosen_kind),
        x(random_matrix(1, rows, cols, DType::f32, 2, centre)),
        weight(random_matrix(2, 1, cols)),
        bias(kind == NormKind::layer ? random_matrix(3, 1, cols) : Matrix(1, cols)),
        statistics(rows, 2),
        normalised(rows, cols) {
    for (int64_t row = 0; row < rows; ++row) {
      const Estimate mean = mean_of(x.row(row));
      Numbers centred = x.row(row);
      for (Estimate& value : centred) value = value - mean;
      const Estimate inverse_deviation = 1 / sqrt(dot(centred, centred) / static_cast<double>(cols) + kEpsilon);
      statistics(row, 0) = mean;
      statistics(row, 1) = inverse_deviation;
      for (int64_t col = 0; col < cols; ++col) normalised(row, col) = centred[col] * inverse_deviation;
    }
  }

  Estimate mean_of(const Numbers& terms) const {
    return kind == NormKind::layer ? sum(terms) / static_cast<double>(terms.size()) : 0;
  }

  // RMSNorm goes without a bias, as it does in every model that has it.
  Norm place(Bench& bench) const {
    return {bench.place(weight), kind == NormKind::layer ? bench.place(bias) : Tensor{}, kEpsilon, kind};
  }

  Run forward(DType dtype) const {
    return [=, this](Bench& bench) {
      Outputs out = {bench.blank(x.rows, x.cols, dtype), bench.blank_dense(x.rows, 2)};
      bench->norm(out[0], out[1], bench.place(x), place(bench));
      return out;
    };
  }

  // Adds to `x_before`, and to the weight and the bias themselves as their gradients so far.
  Run backward(const Matrix& x_before, const Matrix& out_gradient, bool frozen) const {
    return [=, this](Bench& bench) {
      Outputs out = {bench.place(x_before), bench.place(weight), bench.place(bias)};
      const NormGradients trained{out[1], kind == NormKind::layer ? out[2] : Tensor{}};
      bench->norm_backward(out[0], frozen ? NormGradients{} : trained, bench.place(out_gradient),
                           bench.place_dense(statistics), bench.place(x), place(bench), {});
      return out;
    };
  }

  Matrix out() const {
    return tabulate(x.rows, x.cols,
                    [&](int64_t row, int64_t col) { return normalised(row, col) * weight(0, col) + bias(0, col); });
  }

  Matrix x_gradient(const Matrix& out_gradient) const {
    Matrix result(x.rows, x.cols);
    for (int64_t row = 0; row < x.rows; ++row) {
      Numbers weighted = out_gradient.row(row);
      for (int64_t col = 0; col < x.cols; ++col) weighted[col] = weighted[col] * weight(0, col);
      const Estimate mean = mean_of(weighted);
      const Estimate along = dot(weighted, normalised.row(row)) / static_cast<double>(x.cols);
      for (int64_t col = 0; col < x.cols; ++col) {
        result(row, col) = statistics(row, 1) * (weighted[col] - mean - normalised(row, col) * along);
      }
    }
    return result;
  }

  NormKind kind;
  Matrix x, weight, bias, statistics, normalised;
};

std::vector<Shape> norm_shapes() {
  std::vector<Shape> shapes = awkward_shapes();
  std::erase_if(shapes, [](const Shape& shape) { return shape.cols == 0; });  // no mean to take
  shapes.insert(shapes.end(), {{150, 24}, {17, 1604}, {2, 2048, Layout::padded}, {10, 8200, Layout::padded}});
  return shapes;
}

}  // namespace

TEST_CASE("norm centres and scales each row, however far its mean is from zero", "[norm]") {
  CHOOSE(shape, from_range(norm_shapes()));
  CHOOSE_FLOAT_DTYPE(dtype);
  CHOOSE(kind, NormKind::layer, NormKind::rms);
  const NormCase norm(shape.rows, shape.cols, dtype == DType::f32 ? 300 : 0.5, kind);
  CHECK(faults(shape.layout, norm.forward(dtype), {stored_as(dtype, norm.out()), norm.statistics}) == kNone);
}

TEST_CASE("norm_backward adds to the gradients of the input and of parameters that are not frozen", "[norm]") {
  CHOOSE(shape, from_range(norm_shapes()));
  CHOOSE(frozen, false, true);
  CHOOSE(kind, NormKind::layer, NormKind::rms);
  const NormCase norm(shape.rows, shape.cols, 0.5, kind);
  const Matrix before = random_matrix(4, shape.rows, shape.cols);
  const Matrix out_gradient = random_matrix(5, shape.rows, shape.cols);
  const Matrix weight_terms = map(std::multiplies<Estimate>(), out_gradient, norm.normalised);
  CHECK(faults(shape.layout, norm.backward(before, out_gradient, frozen),
               {before + norm.x_gradient(out_gradient), frozen ? norm.weight : norm.weight + column_sums(weight_terms),
                frozen || kind == NormKind::rms ? norm.bias : norm.bias + column_sums(out_gradient)}) == kNone);
}

TEST_CASE("norm_backward also gives back the output, and the branch's gradient in place of its own", "[norm]") {
  CHOOSE(shape, from_range(norm_shapes()));
  CHOOSE_FLOAT_DTYPE(dtype);
  // Only some shapes take each option, to keep the cases few.
  const NormCase norm(shape.rows, shape.cols, 0.5, shape.cols % 3 == 0 ? NormKind::rms : NormKind::layer);
  const DropoutPlan plan{shape.rows % 2 == 0 ? 0.3F : 0};
  constexpr float kScale = 0.22F;
  const Matrix before = random_matrix(4, shape.rows, shape.cols);
  const Matrix out_gradient = random_matrix(5, shape.rows, shape.cols, dtype);
  const Run run = [&](Bench& bench) {
    Outputs out = {bench.place(before), bench.place(norm.weight), bench.blank(shape.rows, shape.cols, dtype),
                   bench.place(out_gradient, dtype)};
    bench->norm_backward(out[0], {out[1]}, out[3], bench.place_dense(norm.statistics), bench.place(norm.x),
                         norm.place(bench), {out[2], {out[3], plan.place(bench, shape.rows), kScale}});
    return out;
  };
  const Matrix after = before + norm.x_gradient(out_gradient);
  const Matrix branch = tabulate(shape.rows, shape.cols, [&](int64_t row, int64_t col) {
    return after(row, col) * plan.factor(row, 0, col) * kScale;
  });
  const Matrix weight_terms = map(std::multiplies<Estimate>(), out_gradient, norm.normalised);
  CHECK(faults(shape.layout, run,
               {after, norm.weight + column_sums(weight_terms), stored_as(dtype, norm.out()),
                stored_as(dtype, branch)}) == kNone);
}

TEST_CASE("a norm after a branch takes scaled rows, an offset and a residual, and gives only the branch's gradient",
          "[norm]") {
  CHOOSE(shape, Shape{5, 24}, Shape{3, 37, Layout::unaligned}, Shape{2, 4400, Layout::padded});
  NormCase norm(shape.rows, shape.cols, 0.5, NormKind::rms);
  const Matrix stored_weight = norm.weight;
  norm.weight = map([](Estimate weight) { return weight + 1; }, stored_weight);
  // So small that an epsilon that did not follow it would swamp the row.
  constexpr double kScale = 0x1p-12;
  const auto scaled_by = [](double scale, const Matrix& x) { return map([=](Estimate v) { return v * scale; }, x); };
  const Matrix residual = random_matrix(4, shape.rows, shape.cols);
  const Matrix out_gradient = random_matrix(5, shape.rows, shape.cols);
  const Run run = [&](Bench& bench) {
    Outputs out = {bench.place(residual), bench.blank(shape.rows, shape.cols, DType::bf16)};
    const Tensor x = bench.place(scaled_by(kScale, norm.x));
    const Tensor statistics = bench.blank_dense(shape.rows, 2);
    const Norm placed{bench.place(stored_weight),
                      {},
                      NormCase::kEpsilon,
                      NormKind::rms,
                      1,
                      bench.place_dense(Matrix(1, shape.rows, kScale)),
                      out[0]};
    bench->norm(out[0], statistics, x, placed);
    bench->norm_backward({}, {}, bench.place(out_gradient), statistics, x, placed, {.branch = {out[1]}});
    return out;
  };
  CHECK(faults(shape.layout, run,
               {residual + norm.out(), stored_as(DType::bf16, scaled_by(1 / kScale, norm.x_gradient(out_gradient)))}) ==
        kNone);
}

TEST_CASE("norms take more rows than a card has blocks for", "[norm]") {
  const NormCase norm(12'400, 8, 0.5, NormKind::rms);
  const Matrix out = map(std::multiplies<Estimate>(), norm.normalised, Matrix(norm.x.rows, 1, 1) * norm.weight);
  CHECK(faults(Layout::dense, norm.forward(DType::f32), {out, norm.statistics}) == kNone);
  const Matrix out_gradient = random_matrix(5, norm.x.rows, norm.x.cols);
  const Matrix weight_terms = map(std::multiplies<Estimate>(), out_gradient, norm.normalised);
  CHECK(faults(Layout::dense, norm.backward(norm.x, out_gradient, false),
               {norm.x + norm.x_gradient(out_gradient), norm.weight + column_sums(weight_terms), norm.bias}) == kNone);
}

TEST_CASE("norms pass overflow on", "[norm]") {
  CHOOSE(poison, as<double>{}, kNan, kInfinity);
  CHOOSE(kind, NormKind::layer, NormKind::rms);
  NormCase norm(3, 10, 0, kind);
  Matrix out_gradient(3, 10, 1);
  out_gradient(1, 9) = poison;
  // RMSNorm has no bias to get a gradient, and under it infinity leaves the statistics at 0.
  const auto first = [&](size_t count, const Run& run) -> Run {
    return [=](Bench& bench) {
      Outputs out = run(bench);
      if (kind == NormKind::rms) out.resize(count);
      return out;
    };
  };
  CHECK(all_overflow(first(2, norm.backward(norm.x, out_gradient, false))));
  norm.x(1, 9) = poison;
  CHECK(all_overflow(first(1, norm.forward(DType::f16))));
}

}  // namespace finetune::test
