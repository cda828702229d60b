// Norms, GEMMs and attention.
#include <algorithm>
#include <cmath>
#include <numeric>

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
                           bench.place_dense(statistics), bench.place(x), place(bench));
      return out;
    };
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

// Cards before Ampere have no bf16 GEMMs, and the program never asks them for any.
std::vector<DType> gemm_dtypes() {
  if (testing_cuda() && tested_device().info().compute_capability < 80) return {DType::f32, DType::f16};
  return {DType::f32, DType::f16, DType::bf16};
}

struct GemmShape {
  Shape out;
  int64_t depth;
};

std::ostream& operator<<(std::ostream& stream, const GemmShape& shape) {
  return stream << shape.out << ", depth " << shape.depth;
}

struct AttentionShape {
  int64_t head_size, heads, kv_heads;
  std::vector<int64_t> row_lengths;  // of the keys
  Layout layout = Layout::dense;
  float dropout = 0;
  int64_t cached_keys = 0;
  int64_t window = 1 << 20;
  double spread = 1;  // of q and k
};

std::ostream& operator<<(std::ostream& stream, const AttentionShape& shape) {
  stream << shape.heads << " heads of " << shape.head_size << " on " << shape.kv_heads << ", " << shape.layout
         << ", dropout " << shape.dropout << ", " << shape.cached_keys << " cached, rows of";
  for (const int64_t length : shape.row_lengths) stream << ' ' << length;
  return stream;
}

// On CUDA, these multiply on tensor cores where the card has them, and so round the softmax's weights and the scores'
// gradients to the operands' dtype.
bool may_use_tensor_cores(const AttentionShape& shape) {
  return testing_cuda() && shape.layout != Layout::unaligned &&
         (shape.head_size == 64 || shape.head_size == 80 || shape.head_size == 128);
}

struct AttentionCase {
  AttentionCase(const AttentionShape& chosen_shape, DType chosen_dtype, float chosen_scale = 0)
      : shape(chosen_shape), dtype(chosen_dtype), own_scale(chosen_scale) {
    for (const int64_t length : shape.row_lengths) {
      for (int64_t at = 0; at < length; ++at) window_left.push_back(static_cast<int32_t>(std::min(at, shape.window)));
    }
    const int64_t keys = std::ssize(window_left);
    window_left.erase(window_left.begin(), window_left.begin() + shape.cached_keys);
    q = random_matrix(1, std::ssize(window_left), shape.heads * shape.head_size, dtype, shape.spread);
    k = random_matrix(2, keys, shape.kv_heads * shape.head_size, dtype, shape.spread);
    v = random_matrix(3, keys, k.cols, dtype);
    out_gradient = random_matrix(4, q.rows, q.cols, dtype);
    out = q_gradient = Matrix(q.rows, q.cols);
    k_gradient = v_gradient = Matrix(k.rows, k.cols);
    lse = Matrix(q.rows, shape.heads);
    for (int64_t head = 0; head < shape.heads; ++head) work_out(head);
  }

  int64_t distance(int64_t query, int64_t key) const { return query + shape.cached_keys - key; }
  bool sees(int64_t query, int64_t key) const {
    return distance(query, key) >= 0 && distance(query, key) <= window_left[query];
  }

  void work_out(int64_t head) {
    const int64_t size = shape.head_size;
    const int64_t col = head * size;
    const int64_t kv_col = head / (shape.heads / shape.kv_heads) * size;
    const Estimate scale = own_scale != 0 ? Estimate(own_scale) : 1 / sqrt(Estimate(static_cast<double>(size)));
    const auto scaled = [&](const Matrix& matrix) { return map([&](Estimate x) { return scale * x; }, matrix); };
    const DType operand_dtype = may_use_tensor_cores(shape) ? dtype : DType::f32;
    const auto where_seen = [&](auto function) {
      return tabulate(q.rows, k.rows, [&](int64_t i, int64_t j) { return sees(i, j) ? function(i, j) : Estimate(); });
    };

    const Matrix scores = scaled(q.columns(col, size) * k.columns(kv_col, size).transposed());
    for (int64_t i = 0; i < q.rows; ++i) {
      const auto end = scores.values.begin() + i * k.rows + i + shape.cached_keys + 1;
      lse(i, head) = log_sum_exp({end - window_left[i] - 1, end});
    }
    const Matrix softmax = where_seen([&](int64_t i, int64_t j) { return exp(scores(i, j) - lse(i, head)); });
    const Matrix mask =
        where_seen([&](int64_t i, int64_t j) { return DropoutPlan{shape.dropout}.factor(i, head, distance(i, j)); });
    const Matrix weights = stored_as(operand_dtype, map(std::multiplies<Estimate>(), softmax, mask));
    const Matrix head_out = stored_as(dtype, weights * v.columns(kv_col, size));
    out.add_to_columns(col, head_out);
    if (shape.cached_keys > 0) return;

    // Softmax's backward pass subtracts sum(softmax * its gradient), which is out . out_gradient.
    const Matrix head_gradient = out_gradient.columns(col, size);
    const Matrix weight_gradients = head_gradient * v.columns(kv_col, size).transposed();
    Numbers deltas;
    for (int64_t i = 0; i < q.rows; ++i) deltas.push_back(dot(head_out.row(i), head_gradient.row(i)));
    const Matrix score_gradients = stored_as(operand_dtype, where_seen([&](int64_t i, int64_t j) {
                                               return softmax(i, j) * (mask(i, j) * weight_gradients(i, j) - deltas[i]);
                                             }));
    q_gradient.add_to_columns(col, scaled(score_gradients * k.columns(kv_col, size)));
    k_gradient.add_to_columns(kv_col, scaled(score_gradients.transposed() * q.columns(col, size)));
    v_gradient.add_to_columns(kv_col, weights.transposed() * head_gradient);
  }

  Attention place(Bench& bench) const {
    return {bench.place(q, dtype),
            bench.place(k, dtype),
            bench.place(v, dtype),
            bench.integers(window_left),
            shape.head_size,
            DropoutPlan{shape.dropout}.place(bench, q.rows),
            own_scale};
  }

  Run forward() const {
    return [this](Bench& bench) {
      Outputs results = {bench.blank(q.rows, q.cols, dtype), bench.blank_dense(q.rows, shape.heads)};
      bench->attention(results[0], results[1], place(bench));
      return results;
    };
  }

  Run backward() const {
    return [this](Bench& bench) {
      const AttentionGradients gradients{bench.blank(q.rows, q.cols, dtype), bench.blank(k.rows, k.cols, dtype),
                                         bench.blank(v.rows, v.cols, dtype)};
      bench->attention_backward(gradients, bench.blank_dense(q.rows, shape.heads), bench.place(out_gradient, dtype),
                                bench.place(out, dtype), bench.place_dense(lse), place(bench));
      return Outputs{gradients.q, gradients.k, gradients.v};
    };
  }

  std::string all_faults() const {
    const std::string fault = faults(shape.layout, forward(), {out, lse});
    if (!fault.empty()) return "forward: " + fault;
    if (shape.cached_keys > 0) return {};
    return faults(shape.layout, backward(),
                  {stored_as(dtype, q_gradient), stored_as(dtype, k_gradient), stored_as(dtype, v_gradient)});
  }

  AttentionShape shape;
  DType dtype;
  float own_scale;
  std::vector<int32_t> window_left;
  Matrix q, k, v, out_gradient;
  Matrix out, lse, q_gradient, k_gradient, v_gradient;
};

}  // namespace

TEST_CASE("norm centres and scales each row, however far its mean is from zero", "[norm]") {
  CHOOSE(shape, from_range(norm_shapes()));
  CHOOSE_FLOAT_DTYPE(dtype);
  CHOOSE(kind, NormKind::layer, NormKind::rms);
  const NormCase norm(shape.rows, shape.cols, dtype == DType::f32 ? 300 : 0.5, kind);
  const Matrix out = tabulate(shape.rows, shape.cols, [&](int64_t row, int64_t col) {
    return norm.normalised(row, col) * norm.weight(0, col) + norm.bias(0, col);
  });
  CHECK(faults(shape.layout, norm.forward(dtype), {stored_as(dtype, out), norm.statistics}) == kNone);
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

TEST_CASE("RMSNorm takes a short row for each head of each token", "[norm]") {
  // More rows than the backward pass on CUDA has blocks for.
  const NormCase norm(8300, 8, 0.5, NormKind::rms);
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

TEST_CASE("matmul multiplies in every transposition, with a bias, a scale and into a sum", "[matmul]") {
  CHOOSE(shape, GemmShape{{0, 5}, 3}, GemmShape{{4, 0}, 3}, GemmShape{{3, 5}, 0}, GemmShape{{1, 1}, 1},
         GemmShape{{1, 70}, 33}, GemmShape{{1, 2101, Layout::unaligned}, 19}, GemmShape{{16, 24}, 64},
         GemmShape{{2, 3}, 2500}, GemmShape{{35, 9, Layout::padded}, 21}, GemmShape{{7, 13, Layout::unaligned}, 10},
         GemmShape{{3, 4, Layout::far}, 5});
  CHOOSE(dtype, from_range(gemm_dtypes()));
  const Matrix a = random_matrix(1, shape.out.rows, shape.depth, dtype);
  const Matrix b = random_matrix(2, shape.depth, shape.out.cols, dtype);
  const Matrix bias = random_matrix(3, 1, b.cols);
  const Matrix before = random_matrix(4, a.rows, b.cols, dtype);
  const Matrix plain = a * b;
  constexpr float kScale = -1.7F;
  const Matrix scaled = map([](Estimate x) { return kScale * x; }, plain);
  const Matrix biases = Matrix(a.rows, 1, 1) * bias;

  CHOOSE(transpose_a, false, true);
  CHOOSE(transpose_b, false, true);
  const Run run = [&](Bench& bench) {
    const Tensor left = bench.place(transpose_a ? a.transposed() : a, dtype);
    const Tensor right = bench.place(transpose_b ? b.transposed() : b, dtype);
    Outputs results;
    for (const Tensor& added : {Tensor{}, bench.place(bias)}) {
      const auto multiply = [&](Tensor out, Write write, float scale = 1) {
        bench->matmul(out, left, right, {transpose_a, transpose_b, write, added, scale});
        results.push_back(out);
      };
      multiply(bench.blank(a.rows, b.cols, dtype), Write::replace);
      multiply(bench.blank(a.rows, b.cols), Write::replace);
      multiply(bench.place(before), Write::add);
      multiply(bench.place(before, dtype), Write::add, kScale);
    }
    return results;
  };
  // A bias may be rounded to the output's dtype before it is added, as it is under PyTorch's autocast.
  CHECK(faults(shape.out.layout, run,
               {stored_as(dtype, plain), plain, before + plain, stored_as(dtype, before + scaled),
                stored_as(dtype, plain + stored_as(dtype, biases)), plain + biases, before + biases + plain,
                stored_as(dtype, stored_as(dtype, before + biases) + scaled)}) == kNone);
}

TEST_CASE("matmul sums beyond fp16's range, and overflows only when the result does", "[matmul]") {
  Matrix a(3, 64, 256);
  const Matrix b = tabulate(64, 2, [](int64_t row, int64_t col) { return col == 0 && row >= 32 ? -256 : 256; });
  a(1, 5) = kNan;
  const Run run = [&](Bench& bench) {
    const Tensor out = bench.blank(3, 2, DType::f16);
    bench->matmul(out, bench.place(a, DType::f16), bench.place(b, DType::f16), {});
    return Outputs{out};
  };
  const auto result = [](int64_t row, int64_t col) { return row == 1 ? kNan : col == 0 ? 0 : kInfinity; };
  CHECK(faults(Layout::dense, run, {tabulate(3, 2, result)}) == kNone);
}

TEST_CASE("attention and its gradients match the textbook's", "[attention]") {
  CHOOSE(shape, AttentionShape{8, 2, 2, {}}, AttentionShape{8, 2, 2, {1}},
         AttentionShape{16, 2, 1, {3, 1}, Layout::padded, 0.4F}, AttentionShape{64, 1, 1, {64}},
         AttentionShape{8, 3, 3, {5, 1, 70, 2, 61}, Layout::padded},
         AttentionShape{80, 4, 2, {9, 58}, Layout::unaligned, 0.2F}, AttentionShape{128, 1, 1, {65}},
         AttentionShape{16, 2, 1, {140}, Layout::dense, 0.1F}, AttentionShape{16, 2, 1, {4, 3}, Layout::far},
         AttentionShape{.head_size = 8, .heads = 1, .kv_heads = 1, .row_lengths = {200}, .window = 20},
         AttentionShape{.head_size = 24, .heads = 1, .kv_heads = 1, .row_lengths = {70}, .spread = 12});
  CHOOSE_FLOAT_DTYPE(dtype);
  CHECK(AttentionCase(shape, dtype).all_faults() == kNone);
}

// The rows {1, 95, ...} and both windows leave a warp some steps of which it sees one pair, or all but one.
TEST_CASE("attention matches the textbook's in the shapes that suit tensor cores", "[attention]") {
  CHOOSE(shape, AttentionShape{64, 1, 1, {1}, Layout::dense, 0.5F}, AttentionShape{64, 2, 1, {1, 95, 2, 35}},
         AttentionShape{80, 4, 2, {9, 58}, Layout::padded, 0.2F}, AttentionShape{80, 1, 1, {97}},
         AttentionShape{128, 2, 1, {70, 11}, Layout::padded, 0.1F}, AttentionShape{128, 1, 1, {4, 3}, Layout::far},
         AttentionShape{.head_size = 64, .heads = 1, .kv_heads = 1, .row_lengths = {130}, .window = 46},
         AttentionShape{.head_size = 64, .heads = 1, .kv_heads = 1, .row_lengths = {100}, .window = 49},
         AttentionShape{.head_size = 64, .heads = 1, .kv_heads = 1, .row_lengths = {70}, .spread = 8},
         AttentionShape{80, 2, 1, {150}, Layout::padded, 0.3F, 131, 100});
  CHOOSE(dtype, DType::f16, DType::bf16);
  CHECK(AttentionCase(shape, dtype).all_faults() == kNone);
}

// With q, k and v all zero, query i spreads its weight evenly over i + 1 keys, which is quick to work out.
TEST_CASE("a value's gradient comes from every later query of a long row", "[attention]") {
  constexpr int64_t kLength = 1030;
  constexpr int64_t kSize = 64;
  constexpr DType kDtype = DType::f16;
  std::vector<int32_t> window_left(kLength);
  std::iota(window_left.begin(), window_left.end(), 0);
  const Matrix zeros(kLength, kSize);
  const Matrix lse = tabulate(kLength, 1, [](int64_t i, int64_t) { return log(Estimate(i + 1.0)); });
  const Matrix weights = stored_as(kDtype, map([](Estimate row_lse) { return exp(0 - row_lse); }, lse));
  // Each column has a gradient at one query, from the last backwards.
  const auto query_of = [](int64_t col) { return kLength - 1 - 16 * col; };
  const Matrix out_gradient =
      tabulate(kLength, kSize, [&](int64_t i, int64_t col) { return i == query_of(col) ? 1 : 0; });
  const Matrix v_gradient = tabulate(
      kLength, kSize, [&](int64_t key, int64_t col) { return key <= query_of(col) ? weights(query_of(col), 0) : 0; });
  const Run run = [&](Bench& bench) {
    const Tensor zero = bench.place(zeros, kDtype);
    const auto blank = [&] { return bench.blank(kLength, kSize, kDtype); };
    const AttentionGradients gradients{blank(), blank(), blank()};
    bench->attention_backward(gradients, bench.blank_dense(kLength, 1), bench.place(out_gradient, kDtype), zero,
                              bench.place_dense(lse), {zero, zero, zero, bench.integers(window_left), kSize});
    return Outputs{gradients.v};
  };
  CHECK(faults(Layout::dense, run, {stored_as(kDtype, v_gradient)}) == kNone);
}

TEST_CASE("attention takes every head size that is a multiple of 8 up to 128", "[attention]") {
  for (int64_t size = kCudaHeadSizeMultiple; size <= kCudaMaxHeadSize; size += kCudaHeadSizeMultiple) {
    CAPTURE(size);
    const DType dtype = size % 16 == 0 ? DType::f32 : DType::f16;
    CHECK(AttentionCase({size, 2, 1, {7}}, dtype).all_faults() == kNone);
    CHECK(AttentionCase({size, 2, 1, {7}, Layout::dense, 0, 6}, dtype).all_faults() == kNone);
  }
}

TEST_CASE("attention takes a scale for its scores", "[attention]") {
  CHOOSE(dtype, DType::f32, DType::f16);
  CHOOSE(cached_keys, 0, 6);
  CHECK(AttentionCase({64, 2, 1, {7}, Layout::dense, 0, cached_keys}, dtype, 0.04F).all_faults() == kNone);
}

TEST_CASE("attention reads a cache of earlier keys", "[attention]") {
  CHOOSE(shape, AttentionShape{64, 2, 1, {700}, Layout::dense, 0, 699},
         AttentionShape{80, 2, 2, {70}, Layout::unaligned, 0.3F, 67}, AttentionShape{8, 1, 1, {9}, Layout::far, 0, 6},
         AttentionShape{16, 2, 1, {150}, Layout::padded, 0, 80},
         AttentionShape{8, 2, 2, {90}, Layout::dense, 0, 88, 40, 12},
         AttentionShape{80, 2, 2, {70}, Layout::unaligned, 0, 67},
         AttentionShape{128, 6, 2, {260}, Layout::padded, 0, 258},
         AttentionShape{8, 22, 2, {300}, Layout::dense, 0, 299, 1 << 20, 12},
         AttentionShape{16, 2, 2, {520, 3}, Layout::unaligned, 0, 519},
         AttentionShape{8, 1, 1, {8500}, Layout::dense, 0, 8499});
  CHOOSE_FLOAT_DTYPE(dtype);
  CHECK(AttentionCase(shape, dtype).all_faults() == kNone);
}

TEST_CASE("attention passes overflow on", "[attention]") {
  CHOOSE(poison, as<double>{}, kNan, kInfinity);
  CHOOSE(length, 3, 20);
  CHOOSE(head_size, 16, 64);
  AttentionCase attention({head_size, 1, 1, {length}}, DType::f16);
  attention.out_gradient(2, 5) = poison;
  CHECK(all_overflow(attention.backward()));
  attention.q(2, 5) = 1;
  attention.k(1, 5) = poison;
  CHECK(all_overflow(attention.forward()));
}

TEST_CASE("attention passes on overflow in a long cache", "[attention]") {
  CHOOSE(poison, as<double>{}, kNan, kInfinity);
  AttentionCase attention({8, 1, 1, {400}, Layout::dense, 0, 399}, DType::f16);
  attention.q(0, 5) = 1;
  attention.k(200, 5) = poison;
  CHECK(all_overflow(attention.forward()));
}

}  // namespace finetune::test
