// Reductions, the loss and the optimizers.
#include <algorithm>
#include <array>
#include <cmath>

#include "kernels/choices.hpp"

namespace finetune::test {
namespace {

Run summing_columns(const Matrix& before, const Matrix& x, DType dtype) {
  return [=](Bench& bench) {
    const Tensor sums = bench.place(before);
    bench->add_column_sums(sums, bench.place(x, dtype));
    return Outputs{sums};
  };
}

// Adds the values to one total and the squares to another, both from `before`.
Run summing(double before, const Matrix& x, DType dtype = DType::f32) {
  return [=](Bench& bench) {
    const Tensor in = bench.place_dense(x, dtype);
    Outputs totals = {bench.place(Matrix(1, 1, before)), bench.place(Matrix(1, 1, before))};
    bench->add_sum(totals[0], in, Summand::values);
    bench->add_sum(totals[1], in, Summand::squares);
    return totals;
  };
}

struct LossCase {
  static constexpr float kScale = 3.5F;

  // The padding holds NaN, which must not be read.
  LossCase(int64_t rows, int64_t words, int64_t padding, double centre, DType chosen_dtype)
      : dtype(chosen_dtype),
        vocab_size(words),
        logits(random_matrix(1, rows, words + padding, dtype, 12, centre)),
        weights(random_matrix(2, 1, rows)) {
    for (int64_t row = 0; row < rows; ++row) {
      targets.push_back(static_cast<int32_t>(row == 0 ? words - 1 : (row - 1) * 37 % words));
      for (int64_t col = words; col < logits.cols; ++col) logits(row, col) = kNan;
    }
  }

  // The loss alone, the loss with a weighted gradient, and both again with no weights of the rows' own.
  Run run() const {
    return [this](Bench& bench) {
      const auto losses = [&] { return bench.blank_dense(1, logits.rows); };
      Outputs out = {losses(), losses(), bench.place(logits, dtype), losses(), bench.place(logits, dtype)};
      const Tensor chosen = bench.integers(targets);
      bench->cross_entropy(out[0], out[2], chosen, {vocab_size, softcap}, std::nullopt);
      bench->cross_entropy(out[1], out[2], chosen, {vocab_size, softcap},
                           RowWeights{kScale, bench.place_dense(weights)});
      bench->cross_entropy(out[3], out[4], chosen, {vocab_size, softcap}, RowWeights{kScale});
      return out;
    };
  }

  std::vector<Matrix> expected() const {
    Matrix losses(1, logits.rows);
    Matrix gradient(logits.rows, logits.cols);
    const Matrix raw = logits.columns(0, vocab_size);
    const Matrix real = softcap > 0 ? map([&](Estimate x) { return softcap * tanh(x / softcap); }, raw) : raw;
    for (int64_t row = 0; row < logits.rows; ++row) {
      const Estimate row_lse = log_sum_exp(real.row(row));
      losses(0, row) = row_lse - real(row, targets[row]);
      for (int64_t col = 0; col < vocab_size; ++col) {
        gradient(row, col) = kScale * (exp(real(row, col) - row_lse) - (col == targets[row] ? 1 : 0));
        if (softcap == 0) continue;
        const Estimate share = real(row, col) / softcap;
        gradient(row, col) = gradient(row, col) * (1 - share * share);
      }
    }
    const Matrix weighted = tabulate(logits.rows, logits.cols,
                                     [&](int64_t row, int64_t col) { return gradient(row, col) * weights(0, row); });
    return {losses, losses, stored_as(dtype, weighted), losses, stored_as(dtype, gradient)};
  }

  DType dtype;
  float softcap = 0;
  int64_t vocab_size;
  Matrix logits;
  Matrix weights;
  std::vector<int32_t> targets;
};

OptimizerStep step_of(OptimizerKind kind, int64_t number) {
  return {kind, number, 1e-2, 0.9, 0.95, 1e-6, 0.1, 1.0 / 96};
}

// The algorithms as PyTorch's documentation states them.
struct Optimizer {
  explicit Optimizer(const Matrix& start) : weights(start), first(1, start.cols), second(1, start.cols) {}

  void update(const Matrix& gradients, const OptimizerStep& step) {
    const auto count = static_cast<double>(step.step);
    for (int64_t i = 0; i < weights.cols; ++i) {
      Estimate& weight = weights(0, i);
      Estimate& m = first(0, i);
      Estimate& v = second(0, i);
      Estimate g = gradients(0, i) * step.gradient_scale;
      if (step.kind == OptimizerKind::adagrad) {
        g = g + step.weight_decay * weight;
        v = v + g * g;
        weight = weight - step.learning_rate * g / (sqrt(v) + step.epsilon);
        continue;
      }
      weight = weight - step.learning_rate * step.weight_decay * weight;
      m = step.beta1 * m + (1 - step.beta1) * g;
      v = step.beta2 * v + (1 - step.beta2) * g * g;
      const Estimate unbiased_m = m / (1 - std::pow(step.beta1, count));
      const Estimate unbiased_v = v / (1 - std::pow(step.beta2, count));
      weight = weight - step.learning_rate * unbiased_m / (sqrt(unbiased_v) + step.epsilon);
    }
  }

  Matrix weights, first, second;
};

OptimizerState fresh_state(Bench& bench, OptimizerKind kind, int64_t count) {
  const Matrix zeros(1, count);
  if (kind == OptimizerKind::adamw) return {bench.place(zeros), bench.place(zeros), {}};
  if (kind == OptimizerKind::adagrad) return {{}, bench.place(zeros), {}};
  return {bench.place(zeros, DType::u8), bench.place(zeros, DType::u8),
          bench.place(Matrix(1, 2 * count / kQuantisationBlock))};
}

// 8-bit moments: a first moment's code is the signed square root of its ratio to the block's largest, in 127ths,
// and a second moment's is the fourth root, in 255ths.
struct QuantisedMoments {
  Matrix first, second, scales;  // `first` is signed

  static int64_t scale_of(int64_t index) { return index / kQuantisationBlock * 2; }

  void decode(Optimizer& optimizer) const {
    for (int64_t i = 0; i < first.cols; ++i) {
      const Estimate root = first(0, i) / 127;
      const Estimate fourth_root = second(0, i) / 255;
      optimizer.first(0, i) = (root.value < 0 ? -1 : 1) * root * root * scales(0, scale_of(i));
      optimizer.second(0, i) = fourth_root * fourth_root * fourth_root * fourth_root * scales(0, scale_of(i) + 1);
    }
  }

  // The codes are left unrounded, with half a step more error.
  static QuantisedMoments encode(const Optimizer& optimizer) {
    const int64_t count = optimizer.first.cols;
    QuantisedMoments result{Matrix(1, count), Matrix(1, count), Matrix(1, scale_of(count))};
    const auto raise = [](Estimate& scale, Estimate x) {
      scale = {std::max(scale.value, std::abs(x.value)), std::max(scale.error, x.error)};
    };
    for (int64_t i = 0; i < count; ++i) {
      raise(result.scales(0, scale_of(i)), optimizer.first(0, i));
      raise(result.scales(0, scale_of(i) + 1), optimizer.second(0, i));
    }
    const Estimate rounding(0, 0.5);
    for (int64_t i = 0; i < count; ++i) {
      const Estimate m = optimizer.first(0, i);
      const Estimate v = optimizer.second(0, i);
      if (m.value == 0 && v.value == 0) continue;
      const double sign = m.value < 0 ? -1 : 1;
      result.first(0, i) = sign * 127 * sqrt(sign * m / result.scales(0, scale_of(i))) + rounding;
      const Estimate code = 255 * sqrt(sqrt(v / result.scales(0, scale_of(i) + 1)));
      result.second(0, i) = code.value < 1 ? 1 : code + rounding;
    }
    return result;
  }
};

}  // namespace

TEST_CASE("add_column_sums adds each column to its sum", "[reductions]") {
  CHOOSE(shape, from_range(awkward_shapes()), Shape{1000, 10}, Shape{257, 261, Layout::padded});
  CHOOSE_FLOAT_DTYPE(dtype);
  const Matrix before = random_matrix(1, 1, shape.cols);
  const Matrix x = random_matrix(2, shape.rows, shape.cols, dtype, 1, 0.5);
  CHECK(faults(shape.layout, summing_columns(before, x, dtype), {before + column_sums(x)}) == kNone);
}

TEST_CASE("add_sum adds values or squares to a total", "[reductions]") {
  CHOOSE(shape, Shape{0, 4}, Shape{1, 1}, Shape{7, 13}, Shape{1, 4097}, Shape{3, 7001, Layout::unaligned});
  CHOOSE_FLOAT_DTYPE(dtype);
  const Matrix x = random_matrix(1, shape.rows, shape.cols, dtype, 1, 0.25);
  CHECK(faults(shape.layout, summing(2.5, x, dtype),
               {Matrix(1, 1, 2.5 + sum(x.values)), Matrix(1, 1, 2.5 + dot(x.values, x.values))}) == kNone);
}

TEST_CASE("sums of millions of small integers miss none", "[reductions]") {
  // Every partial sum is exact in fp32. The sizes are past those at which the CUDA kernels stop adding blocks.
  const Matrix ones(1, 4'200'003, 1);
  CHECK(faults(Layout::dense, summing(0, ones), {Matrix(1, 1, 4'200'003), Matrix(1, 1, 4'200'003)}) == kNone);
  const Run columns = summing_columns(Matrix(1, 3), Matrix(33'001, 3, 1), DType::f16);
  CHECK(faults(Layout::dense, columns, {Matrix(1, 3, 33'001)}) == kNone);
}

TEST_CASE("sums pass overflow on", "[reductions]") {
  CHOOSE(poison, as<double>{}, kNan, -kInfinity);
  Matrix x(300, 17, 1);
  x(299, 16) = poison;
  CHECK(all_overflow(summing(0, x)));
  CHECK(all_overflow(summing_columns(Matrix(1, x.cols), x, DType::f16)));
}

TEST_CASE("cross_entropy gives the loss and its gradient, and ignores the padding", "[cross_entropy]") {
  CHOOSE(shape, Shape{0, 8}, Shape{2, 1}, Shape{7, 13}, Shape{4, 512}, Shape{9, 37, Layout::padded},
         Shape{3, 1030, Layout::unaligned}, Shape{3, 21, Layout::far}, Shape{1, 20011});
  CHOOSE(padding, 0, 11);
  CHOOSE_FLOAT_DTYPE(dtype);
  // Logits near -200 or 200 leave fp32's range unless the maximum is subtracted.
  const LossCase loss(shape.rows, shape.cols, padding,
                      dtype == DType::f32   ? 0
                      : dtype == DType::f16 ? -200
                                            : 200,
                      dtype);
  CHECK(faults(shape.layout, loss.run(), loss.expected()) == kNone);
}

TEST_CASE("cross_entropy caps the logits softly", "[cross_entropy]") {
  CHOOSE(shape, Shape{7, 13}, Shape{3, 1030, Layout::unaligned}, Shape{1, 5011});
  CHOOSE_FLOAT_DTYPE(dtype);
  LossCase loss(shape.rows, shape.cols, 11, 0, dtype);
  loss.softcap = 5;
  CHECK(faults(shape.layout, loss.run(), loss.expected()) == kNone);
}

TEST_CASE("cross_entropy takes a row too long for a card's registers", "[cross_entropy]") {
  CHOOSE(dtype, DType::f32, DType::f16);
  const LossCase loss(2, dtype == DType::f32 ? 54'001 : 90'001, 127, 0, dtype);
  CHECK(faults(Layout::dense, loss.run(), loss.expected()) == kNone);
}

TEST_CASE("cross_entropy takes minus infinity as a word ruled out, and passes overflow on", "[cross_entropy]") {
  CHOOSE_FLOAT_DTYPE(dtype);
  LossCase loss(2, 50, 3, 0, dtype);
  for (int64_t col = 4; col < 12; ++col) loss.logits(1, col) = -kInfinity;
  CHECK(faults(Layout::dense, loss.run(), loss.expected()) == kNone);
  CHOOSE(poison, as<double>{}, kNan, kInfinity);
  loss.logits(1, 20) = poison;
  CHECK(all_overflow(loss.run()));
}

TEST_CASE("AdamW and Adagrad follow PyTorch's definitions over several steps", "[update]") {
  CHOOSE(kind, OptimizerKind::adamw, OptimizerKind::adagrad);
  CHOOSE(count, int64_t{0}, kQuantisationBlock, 19 * kQuantisationBlock);
  CHOOSE_FLOAT_DTYPE(dtype);  // of the working copy; fp32 means none
  constexpr int64_t kSteps = 3;
  const Matrix start = random_matrix(1, 1, count);
  const auto gradients = [&](int64_t step) { return random_matrix(1 + step, 1, count, DType::f32, 50); };
  Optimizer optimizer(start);
  for (int64_t step = 1; step <= kSteps; ++step) optimizer.update(gradients(step), step_of(kind, step));

  const Run run = [&](Bench& bench) {
    const Tensor master = bench.place(start);
    const Tensor working = dtype == DType::f32 ? Tensor{} : bench.blank(1, count, dtype);
    const OptimizerState state = fresh_state(bench, kind, count);
    for (int64_t step = 1; step <= kSteps; ++step) {
      bench->update(master, working, bench.place(gradients(step)), state, step_of(kind, step));
    }
    return Outputs{master, working ? working : master, state.second, state.first ? state.first : state.second};
  };
  CHECK(faults(Layout::dense, run,
               {optimizer.weights, stored_as(dtype, optimizer.weights), optimizer.second,
                kind == OptimizerKind::adamw ? optimizer.first : optimizer.second}) == kNone);
}

TEST_CASE("adamw8bit decodes, steps in fp32 and encodes against new scales", "[update]") {
  constexpr int64_t kCount = 11 * kQuantisationBlock;
  QuantisedMoments before{random_matrix(1, 1, kCount, DType::i32, 127),
                          random_matrix(2, 1, kCount, DType::u8, 127, 128),
                          random_matrix(3, 1, QuantisedMoments::scale_of(kCount), DType::f32, 0.4, 0.5)};
  Matrix gradients = random_matrix(4, 1, kCount, DType::f32, 50);
  // Two blocks start from zero. One stays there, and one has gradients far too small for its scale.
  for (int64_t i = 0; i < 2 * kQuantisationBlock; ++i) {
    before.first(0, i) = before.second(0, i) = before.scales(0, QuantisedMoments::scale_of(i)) = 0;
    before.scales(0, QuantisedMoments::scale_of(i) + 1) = 0;
    if (i < kQuantisationBlock + 9) gradients(0, i) = i < kQuantisationBlock ? 0 : 0x1p-16;
  }
  const Matrix start = random_matrix(5, 1, kCount);
  const OptimizerStep step = step_of(OptimizerKind::adamw8bit, 7);
  Optimizer optimizer(start);
  before.decode(optimizer);
  optimizer.update(gradients, step);
  const QuantisedMoments after = QuantisedMoments::encode(optimizer);

  const Run run = [&](Bench& bench) {
    const Matrix first_bytes = map([](Estimate x) { return x.value < 0 ? x.value + 256 : x.value; }, before.first);
    const OptimizerState state{bench.place(first_bytes, DType::u8), bench.place(before.second, DType::u8),
                               bench.place(before.scales)};
    const Tensor master = bench.place(start);
    const Tensor working = bench.blank(1, kCount, DType::bf16);
    bench->update(master, working, bench.place(gradients), state, step);
    const Matrix first =
        map([](Estimate x) { return x.value > 127 ? x.value - 256 : x.value; }, bench.read(state.first));
    return Outputs{master, working, bench.place(first), state.second, state.scales};
  };
  CHECK(faults(Layout::dense, run,
               {optimizer.weights, stored_as(DType::bf16, optimizer.weights), after.first, after.second,
                after.scales}) == kNone);
}

TEST_CASE("1,000 updates below the 16-bit spacing move a weight as in fp32", "[update]") {
  CHOOSE(dtype, DType::f16, DType::bf16);
  constexpr int64_t kSteps = 1000;
  const auto small_step = [](int64_t number) {
    return OptimizerStep{OptimizerKind::adamw, number, 5e-5, 0.9, 0.999, 1e-8};
  };
  const Matrix ones(1, kQuantisationBlock, 1);
  Optimizer optimizer(ones);
  for (int64_t step = 1; step <= kSteps; ++step) optimizer.update(ones, small_step(step));
  REQUIRE(optimizer.weights(0, 0).value == Approx(0.95));
  REQUIRE(optimizer.weights(0, 0).error < 1e-3);

  const Run run = [&](Bench& bench) {
    Outputs weights = {bench.place(ones), bench.place(ones, dtype)};
    const Tensor gradient = bench.place(ones);
    const OptimizerState state = fresh_state(bench, OptimizerKind::adamw, ones.cols);
    for (int64_t step = 1; step <= kSteps; ++step) {
      bench->update(weights[0], weights[1], gradient, state, small_step(step));
    }
    return weights;
  };
  CHECK(faults(Layout::dense, run, {optimizer.weights, stored_as(dtype, optimizer.weights)}) == kNone);
}

TEST_CASE("an update of 16-bit master weights is that of fp32 ones, rounded by the same draws", "[update]") {
  CHOOSE(kind, OptimizerKind::adamw, OptimizerKind::adamw8bit, OptimizerKind::adagrad);
  CHOOSE(dtype, DType::f16, DType::bf16);
  constexpr int64_t kCount = 9 * kQuantisationBlock;
  const Matrix start = random_matrix(1, 1, kCount, dtype);
  const Matrix gradients = random_matrix(2, 1, kCount, dtype, 50);
  OptimizerStep step = step_of(kind, 1);
  step.rounding = {12345, 512};

  Bench bench(tested_device(), Layout::dense);
  const Tensor wide = bench.place(start);
  const Tensor narrow = bench.place(start, dtype);
  const Tensor expected = bench.blank(1, kCount, dtype);
  bench->update(wide, {}, bench.place(gradients), fresh_state(bench, kind, kCount), step);
  bench->copy_rounded(expected, wide, Write::replace, step.rounding);
  bench->update(narrow, {}, bench.place(gradients, dtype), fresh_state(bench, kind, kCount), step);
  CHECK(faults(Layout::dense, [&](Bench& other) { return Outputs{other.place(bench.read(narrow), dtype)}; },
               {bench.read(expected)}) == kNone);
}

TEST_CASE("copy_rounded picks a neighbour with odds that keep the mean, however the vector is cut", "[update]") {
  struct Case {
    DType dtype;
    double below, spacing;
  };
  CHOOSE(index, 0, 1, 2, 3, 4);
  const auto [dtype, below, spacing] = std::array<Case, 5>{{{DType::bf16, 1, 0x1p-7},
                                                            {DType::bf16, -0x1p-40, -0x1p-47},
                                                            {DType::f16, -2, -0x1p-9},
                                                            {DType::f16, 0x3p-24, 0x1p-24},
                                                            {DType::f16, 0, 0x1p-24}}}[index];
  constexpr int64_t kCount = 8003;
  constexpr int64_t kCut = 1024;
  constexpr double kOdds = 0.125;
  const Rounding rounding{99, 7};
  Bench bench(tested_device(), Layout::dense);
  const Tensor whole = bench.blank(1, kCount, dtype);
  bench->copy_rounded(whole, bench.place(Matrix(1, kCount, below + kOdds * spacing)), Write::replace, rounding);
  const Matrix rounded = bench.read(whole);
  const auto count_of = [&](double value) {
    return static_cast<double>(std::ranges::count(rounded.values, value, &Estimate::value));
  };
  CHECK(count_of(below) + count_of(below + spacing) == kCount);
  CHECK(count_of(below + spacing) == Approx(kOdds * kCount).margin(4 * std::sqrt(kOdds * (1 - kOdds) * kCount)));

  const Run in_pieces = [&, dtype = dtype, below = below, spacing = spacing](Bench& other) {
    const Tensor sum = other.place(Matrix(1, kCount, below), dtype);
    const Tensor added = other.place(Matrix(1, kCount, kOdds * spacing));
    for (const auto& [first, count] : {std::pair(int64_t{0}, kCut), {kCut, kCount - kCut}}) {
      other->copy_rounded(sum.slice_cols(first, count), added.slice_cols(first, count), Write::add,
                          rounding.from(first));
    }
    return Outputs{sum};
  };
  CHECK(faults(Layout::dense, in_pieces, {rounded}) == kNone);
}

TEST_CASE("copy_rounded passes overflow on", "[update]") {
  CHOOSE(poison, as<double>{}, kNan, -kInfinity, 65536);
  CHECK(all_overflow([&](Bench& bench) {
    const Tensor out = bench.blank(1, 1, DType::f16);
    bench->copy_rounded(out, bench.place(Matrix(1, 1, poison)), Write::replace, {});
    return Outputs{out};
  }));
}

TEST_CASE("updates pass overflow on", "[update]") {
  CHOOSE(kind, OptimizerKind::adamw, OptimizerKind::adamw8bit, OptimizerKind::adagrad);
  CHOOSE(poison, as<double>{}, kNan, kInfinity);
  const Matrix ones(1, kQuantisationBlock, 1);
  Matrix gradients = ones;
  gradients(0, 77) = poison;
  CHECK(all_overflow([&](Bench& bench) {
    Outputs weights = {bench.place(ones), bench.place(ones, DType::f16)};
    bench->update(weights[0], weights[1], bench.place(gradients), fresh_state(bench, kind, ones.cols),
                  step_of(kind, 1));
    return weights;
  }));
}

}  // namespace finetune::test
