// Attention.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include "kernels/choices.hpp"

namespace finetune::test {
namespace {

struct AttentionShape {
  int64_t head_size, heads, kv_heads;
  std::vector<int64_t> row_lengths;  // of the keys
  Layout layout = Layout::dense;
  float dropout = 0;
  int64_t cached_keys = 0;
  int64_t window = 1 << 20;
  double spread = 1;  // of q and k
  float softcap = 0;
};

std::ostream& operator<<(std::ostream& stream, const AttentionShape& shape) {
  stream << shape.heads << " heads of " << shape.head_size << " on " << shape.kv_heads << ", " << shape.layout
         << ", dropout " << shape.dropout << ", " << shape.cached_keys << " cached, cap " << shape.softcap
         << ", rows of";
  for (const int64_t length : shape.row_lengths) stream << ' ' << length;
  return stream;
}

// On CUDA, these multiply on tensor cores where the card has them, and so round the softmax's weights and the scores'
// gradients to the operands' dtype.
bool may_use_tensor_cores(const AttentionShape& shape) {
  return testing_cuda() && shape.layout != Layout::unaligned &&
         std::set<int64_t>{64, 80, 96, 128, 256, 512}.contains(shape.head_size);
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

    Matrix scores = scaled(q.columns(col, size) * k.columns(kv_col, size).transposed());
    Matrix slopes;
    if (shape.softcap != 0) {
      const Matrix shares = map([&](Estimate score) { return tanh(score / shape.softcap); }, scores);
      scores = map([&](Estimate share) { return shape.softcap * share; }, shares);
      slopes = map([](Estimate share) { return 1 - share * share; }, shares);
    }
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
    Matrix score_gradients = where_seen(
        [&](int64_t i, int64_t j) { return softmax(i, j) * (mask(i, j) * weight_gradients(i, j) - deltas[i]); });
    if (shape.softcap != 0) score_gradients = map(std::multiplies<Estimate>(), score_gradients, slopes);
    score_gradients = stored_as(operand_dtype, score_gradients);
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
            own_scale,
            0,
            shape.softcap};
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

TEST_CASE("each query may sit at any key, as those of a batch of texts do", "[attention]") {
  CHOOSE(shape, AttentionShape{16, 2, 1, {3, 1, 4}, Layout::padded},
         AttentionShape{64, 4, 2, {140}, Layout::dense, 0, 131});
  CHOOSE_FLOAT_DTYPE(dtype);
  AttentionCase chosen(shape, dtype);
  for (Matrix* matrix : {&chosen.q, &chosen.out, &chosen.lse}) {
    *matrix =
        tabulate(matrix->rows, matrix->cols, [&](int64_t i, int64_t j) { return (*matrix)(matrix->rows - 1 - i, j); });
  }
  std::ranges::reverse(chosen.window_left);
  std::vector<int32_t> own_keys(chosen.window_left.size());
  std::iota(own_keys.rbegin(), own_keys.rend(), static_cast<int32_t>(shape.cached_keys));
  const Run run = [&](Bench& bench) {
    Outputs results = {bench.blank(chosen.q.rows, chosen.q.cols, dtype), bench.blank_dense(chosen.q.rows, shape.heads)};
    Attention attention = chosen.place(bench);
    attention.own_keys = bench.integers(own_keys);
    bench->attention(results[0], results[1], attention);
    return results;
  };
  CHECK(faults(shape.layout, run, {chosen.out, chosen.lse}) == kNone);
}

// The rows {1, 95, ...} and both windows leave a warp some steps of which it sees one pair, or all but one.
TEST_CASE("attention matches the textbook's in the shapes that suit tensor cores", "[attention]") {
  CHOOSE(shape, AttentionShape{64, 1, 1, {1}, Layout::dense, 0.5F}, AttentionShape{64, 2, 1, {1, 95, 2, 35}},
         AttentionShape{80, 4, 2, {9, 58}, Layout::padded, 0.2F}, AttentionShape{80, 1, 1, {97}},
         AttentionShape{128, 2, 1, {70, 11}, Layout::padded, 0.1F}, AttentionShape{128, 1, 1, {4, 3}, Layout::far},
         AttentionShape{.head_size = 64, .heads = 1, .kv_heads = 1, .row_lengths = {130}, .window = 46},
         AttentionShape{.head_size = 64, .heads = 1, .kv_heads = 1, .row_lengths = {100}, .window = 49},
         AttentionShape{.head_size = 64, .heads = 1, .kv_heads = 1, .row_lengths = {70}, .spread = 8},
         AttentionShape{80, 2, 1, {150}, Layout::padded, 0.3F, 131, 100}, AttentionShape{128, 1, 1, {135, 30}},
         AttentionShape{64, 7, 1, {21}, Layout::padded, 0.2F});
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

// The workspace has room for only a few of the splits that would fill the card, so each takes an uneven share of the
// heads.
TEST_CASE("a value's gradient comes from every query head, however they are split", "[attention]") {
  constexpr int64_t kHeads = 23;
  constexpr int64_t kSize = 64;
  CHOOSE(dtype, DType::f32, DType::f16);
  const int64_t tokens = std::max<int64_t>(workspace_bytes(tested_device().info()) / (int64_t{20} * 2 * kSize * 4), 64);
  // Each token sees only itself.
  const Matrix out_gradient =
      tabulate(tokens, kHeads * kSize, [](int64_t row, int64_t col) { return (row + col / kSize) % 7; });
  const Matrix v_gradient = tabulate(tokens, kSize, [&](int64_t row, int64_t) {
    double total = 0;
    for (int64_t head = 0; head < kHeads; ++head) total += out_gradient(row, head * kSize).value;
    return total;
  });
  Bench bench(tested_device(), Layout::dense);
  const Tensor queries = bench.place(Matrix(tokens, kHeads * kSize), dtype);
  const Tensor keys = bench.place(Matrix(tokens, kSize), dtype);
  const AttentionGradients gradients{bench.blank(tokens, queries.cols, dtype), bench.blank(tokens, kSize, dtype),
                                     bench.blank(tokens, kSize, dtype)};
  bench->attention_backward(gradients, bench.blank_dense(tokens, kHeads), bench.place(out_gradient, dtype), queries,
                            bench.place_dense(Matrix(tokens, kHeads)),
                            {queries, keys, keys, bench.integers(std::vector<int32_t>(tokens)), kSize});
  CHECK(std::ranges::equal(bench.read(gradients.v).values, v_gradient.values, {}, &Estimate::value, &Estimate::value));
}

TEST_CASE("attention takes every head size that is a multiple of 8 up to 136, and some beyond", "[attention]") {
  for (int64_t size = kCudaHeadSizeMultiple; size <= kCudaMaxHeadSize;
       size += size < 136 ? kCudaHeadSizeMultiple : 120) {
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

// A cap of 50 is Gemma 2's, which most scores stay far below. The others bend or flatten most of them.
TEST_CASE("attention caps its scores softly", "[attention]") {
  CHOOSE(shape, AttentionShape{.head_size = 24, .heads = 2, .kv_heads = 1, .row_lengths = {70, 3}, .softcap = 50},
         AttentionShape{64, 2, 1, {5, 66}, Layout::padded, 0.2F, 0, 40, 3, 2},
         AttentionShape{.head_size = 128, .heads = 1, .kv_heads = 1, .row_lengths = {35}, .spread = 12, .softcap = 1},
         AttentionShape{16, 4, 2, {300}, Layout::dense, 0, 298, 1 << 20, 3, 2});
  CHOOSE_FLOAT_DTYPE(dtype);
  CHECK(AttentionCase(shape, dtype).all_faults() == kNone);
}

// On tensor cores, heads of 256 and 512 are shared by two and four warps. Elsewhere one past 256 takes two blocks.
TEST_CASE("attention takes wide heads", "[attention]") {
  CHOOSE(shape, AttentionShape{96, 2, 1, {3, 37}, Layout::padded, 0.2F},
         AttentionShape{256, 2, 1, {2, 37}, Layout::padded, 0.2F, 0, 1 << 20, 2, 3},
         AttentionShape{.head_size = 256, .heads = 1, .kv_heads = 1, .row_lengths = {70}, .window = 20},
         AttentionShape{512, 2, 1, {18, 17}, Layout::padded, 0.1F, 0, 9, 1, 0.5F},
         AttentionShape{264, 2, 2, {9}, Layout::unaligned}, AttentionShape{256, 1, 1, {70}, Layout::dense, 0, 63},
         AttentionShape{512, 1, 1, {37}});
  CHOOSE_FLOAT_DTYPE(dtype);
  CHECK(AttentionCase(shape, dtype).all_faults() == kNone);
}

TEST_CASE("attention decodes with wide heads", "[attention]") {
  CHOOSE(shape, AttentionShape{256, 5, 1, {260}, Layout::padded, 0, 259, 1 << 20, 2, 3},
         AttentionShape{512, 3, 1, {260}, Layout::dense, 0, 259},
         AttentionShape{392, 2, 2, {40}, Layout::unaligned, 0, 38, 20});
  CHOOSE(dtype, DType::f32, DType::f16);
  CHECK(AttentionCase(shape, dtype).all_faults() == kNone);
}

// The CPU's tiles are at their largest here. With q and k all zero, each query takes the mean of the values that it
// sees.
TEST_CASE("attention has room for a long row of the widest heads", "[attention]") {
  if (testing_cuda()) return;
  constexpr int64_t kLength = 260;
  constexpr DType kDtype = DType::f16;
  std::vector<int32_t> window_left(kLength);
  std::iota(window_left.begin(), window_left.end(), 0);
  const Matrix ones(kLength, kCpuMaxHeadSize, 1);
  Bench bench(tested_device(), Layout::dense);
  const auto blank = [&] { return bench.blank(kLength, kCpuMaxHeadSize, kDtype); };
  const Tensor one = bench.place(ones, kDtype);
  const Tensor zero = bench.place(Matrix(kLength, kCpuMaxHeadSize), kDtype);
  const Attention attention{zero, zero, one, bench.integers(window_left), kCpuMaxHeadSize};
  const Tensor out = blank();
  const Tensor lse = bench.blank_dense(kLength, 1);
  bench->attention(out, lse, attention);
  CHECK(std::ranges::equal(bench.read(out).values, ones.values, {}, &Estimate::value, &Estimate::value));
  const AttentionGradients gradients{blank(), blank(), blank()};
  bench->attention_backward(gradients, bench.blank_dense(kLength, 1), one, out, lse, attention);
  CHECK(bench.read(gradients.v)(kLength - 1, kCpuMaxHeadSize - 1).value == f16_to_float(float_to_f16(1.0F / kLength)));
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
  CHOOSE(head_size, 16, 64, 256);
  CHOOSE(softcap, 0.0F, 50.0F);
  AttentionCase attention(
      {.head_size = head_size, .heads = 1, .kv_heads = 1, .row_lengths = {length}, .softcap = softcap}, DType::f16);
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
