// The short convolution and the gated delta rule, against definitions that go a token at a time.
#include <algorithm>
#include <cmath>

#include "kernels/choices.hpp"

namespace finetune::test::recurrence {
namespace {

// Of packed rows of these lengths. The first has `earlier` tokens before the batch.
std::vector<int32_t> positions_of(const std::vector<int32_t>& lengths, int32_t earlier = 0) {
  std::vector<int32_t> positions;
  for (const int32_t length : lengths) {
    for (int32_t i = 0; i < length; ++i) positions.push_back(earlier + i);
    earlier = 0;
  }
  return positions;
}

Matrix rows_of(const Matrix& all, int64_t first) {
  return tabulate(all.rows - first, all.cols, [&](int64_t row, int64_t col) { return all(first + row, col); });
}

Matrix times(const Matrix& a, const Matrix& b) { return map(std::multiplies<>(), a, b); }

struct Filtering {
  Filtering(Shape size, DType type, int64_t taps, bool has_gates, std::vector<int32_t> places)
      : dtype(type),
        gated(has_gates),
        positions(std::move(places)),
        x(random_matrix(1, size.rows, size.cols, dtype, 2)),
        in_gate(random_matrix(2, size.rows, size.cols, dtype)),
        out_gate(random_matrix(3, size.rows, size.cols, dtype)),
        incoming(random_matrix(4, size.rows, size.cols, out_dtype())),
        weight(random_matrix(5, size.cols, taps)),
        bias(random_matrix(6, 1, size.cols)) {}

  // As the two mixers have it.
  DType out_dtype() const { return gated ? dtype : DType::f32; }

  // The tokens from `cached` on.
  ShortConvolution place(Bench& bench, int64_t cached = 0) const {
    return {bench.place(x, dtype),
            gated ? bench.place(in_gate, dtype) : Tensor{},
            gated ? bench.place(rows_of(out_gate, cached), dtype) : Tensor{},
            bench.place_dense(weight),
            gated ? bench.place_dense(bias) : Tensor{},
            bench.integers({positions.begin() + cached, positions.end()})};
  }

  // The output, and the gradients of x, the weight, the gates and the bias. Those of the parameters start as their
  // values.
  Outputs run(Bench& bench) const {
    const ShortConvolution convolution = place(bench);
    const auto like_x = [&](DType type) { return bench.blank(x.rows, x.cols, type); };
    Outputs out = {like_x(out_dtype()), like_x(dtype), bench.place_dense(weight)};
    ShortConvolutionGradients gradients{.x = out[1], .weight = out[2]};
    if (gated) {
      gradients = {out[1], like_x(dtype), like_x(dtype), out[2], bench.place_dense(bias)};
      out.insert(out.end(), {gradients.in_gate, gradients.out_gate, gradients.bias});
    }
    bench->convolve(out[0], convolution);
    bench->convolve_backward(gradients, bench.place(incoming, out_dtype()), convolution);
    return out;
  }

  std::vector<Matrix> expected() const {
    const Matrix inputs = gated ? times(x, in_gate) : x;
    const int64_t last = weight.cols - 1;
    const Matrix y = tabulate(x.rows, x.cols, [&](int64_t token, int64_t col) {
      Numbers terms{gated ? bias(0, col) : 0};
      for (int64_t lag = 0; lag <= std::min<int64_t>(last, positions[token]); ++lag)
        terms.push_back(weight(col, last - lag) * inputs(token - lag, col));
      return sum(terms);
    });
    const Matrix shares = map([](Estimate value) { return 1 / (1 + exp(0 - value)); }, y);
    const Matrix slopes =
        map([](Estimate value, Estimate share) { return share + value * share * (1 - share); }, y, shares);
    const Matrix of_y = times(incoming, gated ? out_gate : slopes);
    const Matrix of_inputs = tabulate(x.rows, x.cols, [&](int64_t token, int64_t col) {
      Numbers terms;
      for (int64_t lag = 0; lag <= last && token + lag < x.rows && lag <= positions[token + lag]; ++lag)
        terms.push_back(weight(col, last - lag) * of_y(token + lag, col));
      return sum(terms);
    });
    const Matrix of_weight = tabulate(weight.rows, weight.cols, [&](int64_t col, int64_t tap) {
      Numbers terms{weight(col, tap)};
      for (int64_t token = 0; token < x.rows; ++token) {
        if (last - tap <= positions[token]) terms.push_back(inputs(token - last + tap, col) * of_y(token, col));
      }
      return sum(terms);
    });
    if (!gated) return {times(y, shares), stored_as(dtype, of_inputs), of_weight};
    return {
        stored_as(dtype, times(y, out_gate)),  stored_as(dtype, times(of_inputs, in_gate)), of_weight,
        stored_as(dtype, times(of_inputs, x)), stored_as(dtype, times(y, incoming)),        bias + column_sums(of_y)};
  }

  DType dtype;
  bool gated;
  std::vector<int32_t> positions;
  Matrix x, in_gate, out_gate, incoming, weight, bias;
};

struct RuleShape {
  std::vector<int32_t> rows;
  int64_t key_heads, heads, key_size, value_size;
  Layout layout = Layout::dense;
  DType dtype = DType::f32;  // of the rates
  int32_t earlier = 0;       // tokens of the first row that are in the state already
};

std::ostream& operator<<(std::ostream& out, const RuleShape& shape) {
  return out << shape.rows.size() << " rows, " << shape.heads << " states of " << shape.key_size << " x "
             << shape.value_size << ", " << shape.layout;
}

using Doubles = std::vector<double>;

struct Recurring {
  explicit Recurring(const RuleShape& sizes)
      : shape(sizes),
        positions(positions_of(shape.rows, shape.earlier)),
        tokens(std::ssize(positions)),
        q(random_matrix(1, tokens, shape.key_heads * shape.key_size)),
        // Keys that resemble each other, so that a token's delta depends much on those before it.
        k(random_matrix(2, tokens, q.cols, DType::f32, 1, 0.5)),
        v(random_matrix(3, tokens, shape.heads * shape.value_size)),
        step(random_matrix(4, tokens, shape.heads, shape.dtype, 3)),
        decay(random_matrix(5, tokens, shape.heads, shape.dtype, 2)),
        // Some heads remember across several chunks, and others forget within a few tokens.
        log_rate(tabulate(1, shape.heads, [](int64_t, int64_t head) { return head % 2 == 0 ? -4.5 : 0.25; })),
        decay_bias(random_matrix(6, 1, shape.heads)),
        state(random_matrix(7, shape.heads * shape.key_size, shape.value_size)),
        incoming(random_matrix(8, tokens, v.cols)),
        state_gradient(random_matrix(9, state.rows, state.cols)) {}

  enum Output { kOut, kState, kQ, kK, kV, kStep, kDecay, kLogRate, kDecayBias, kFirstState, kOutputs };

  // The gradients of the two vectors start as their values.
  Outputs run(Bench& bench) const {
    const DeltaRule rule{bench.place(q),
                         bench.place(k),
                         bench.place(v),
                         bench.place(step, shape.dtype),
                         bench.place(decay, shape.dtype),
                         bench.place_dense(log_rate),
                         bench.place_dense(decay_bias),
                         bench.integers(positions),
                         shape.key_size,
                         shape.earlier > 0 ? bench.place(state) : Tensor{}};
    const DeltaRuleGradients gradients{bench.blank(tokens, shape.heads, shape.dtype),
                                       bench.blank(tokens, shape.heads, shape.dtype), bench.place_dense(log_rate),
                                       bench.place_dense(decay_bias), bench.place(state_gradient)};
    const Tensor out = bench.blank(tokens, v.cols);
    const Tensor last_state = bench.blank(state.rows, state.cols);
    Bench aligned(bench.device(), Layout::dense);
    const auto take = [&](int64_t rows, int64_t cols) { return aligned.blank(rows, cols); };
    bench->delta_rule(out, last_state, DeltaRuleScratch::for_forward(rule, take), rule);
    bench->delta_rule_backward(gradients, DeltaRuleScratch::for_backward(rule, take), bench.place(incoming), rule);
    return {out,
            last_state,
            rule.q,
            rule.k,
            rule.v,
            gradients.step,
            gradients.decay,
            gradients.log_rate,
            gradients.decay_bias,
            gradients.state};
  }

  // First-order bounds on the error would grow with every token, and soon allow anything. The rule contracts errors in
  // truth, so each result gets a hundred or so roundings of its largest element.
  std::vector<Matrix> expected() const {
    const auto like = [](const Matrix& other) { return Matrix(other.rows, other.cols); };
    std::vector<Matrix> all = {like(v),    like(state), like(q),  like(k),    like(v),
                               like(step), like(step),  log_rate, decay_bias, like(state)};
    for (int64_t head = 0; head < shape.heads; ++head) add_head(all, head);
    for (Matrix& result : all) {
      double largest = 0;
      for (const Estimate& x : result.values) largest = std::max(largest, std::abs(x.value));
      for (Estimate& x : result.values) x.error = 0x1p-17 * largest;
    }
    for (const Output rate : {kStep, kDecay}) all[rate] = stored_as(shape.dtype, all[rate]);
    return all;
  }

  RuleShape shape;
  std::vector<int32_t> positions;
  int64_t tokens;
  Matrix q, k, v, step, decay, log_rate, decay_bias, state, incoming, state_gradient;

 private:
  // A query or a key of one token, scaled to `length`.
  struct Scaled {
    Scaled(const Estimate* values, int64_t size, double length) : scale(length) {
      for (int64_t i = 0; i < size; ++i) squares += values[i].value * values[i].value;
      scale /= std::sqrt(squares);
      for (int64_t i = 0; i < size; ++i) at.push_back(values[i].value * scale);
    }

    void add_gradient(Estimate* sums, const Doubles& incoming) const {
      double along = 0;
      for (size_t i = 0; i < at.size(); ++i) along += at[i] * incoming[i];
      for (size_t i = 0; i < at.size(); ++i) sums[i].value += scale * incoming[i] - at[i] * along / (scale * squares);
    }

    double squares = 1e-6;
    double scale;
    Doubles at;
  };

  struct Token {
    Scaled query, key;
    double beta, log_factor;
    Doubles decayed, error;  // the state before its update, and what that fails to predict
  };

  void add_head(std::vector<Matrix>& all, int64_t head) const {
    const int64_t rows = shape.key_size, cols = shape.value_size, first = head * rows * cols;
    const int64_t key_col = head / (shape.heads / shape.key_heads) * rows;
    const double rate = std::exp(log_rate(0, head).value);
    const auto biased = [&](int64_t t) { return decay(t, head).value + decay_bias(0, head).value; };
    Doubles s(rows * cols), of_s(rows * cols);
    for (int64_t n = 0; n < rows * cols; ++n) {
      s[n] = state.values[first + n].value;
      of_s[n] = state_gradient.values[first + n].value;
    }

    std::vector<Token> steps;
    for (int64_t t = 0; t < tokens; ++t) {
      Token now{{&q(t, key_col), rows, 1 / std::sqrt(rows)},
                {&k(t, key_col), rows, 1},
                1 / (1 + std::exp(-step(t, head).value)),
                -rate * std::log1p(std::exp(biased(t)))};
      for (double& x : s) x *= positions[t] == 0 ? 0 : std::exp(now.log_factor);
      now.decayed = s;
      for (int64_t j = 0; j < cols; ++j) {
        double error = v(t, head * cols + j).value, out = 0;
        for (int64_t i = 0; i < rows; ++i) error -= now.key.at[i] * s[i * cols + j];
        for (int64_t i = 0; i < rows; ++i)
          out += now.query.at[i] * (s[i * cols + j] += now.key.at[i] * now.beta * error);
        now.error.push_back(error);
        all[kOut](t, head * cols + j) = out;
      }
      steps.push_back(std::move(now));
    }

    for (int64_t t = tokens - 1; t >= 0; --t) {
      const auto& [query, key, beta, log_factor, decayed, error] = steps[t];
      Doubles of_query(rows), of_key(rows);
      double of_beta = 0, of_log_factor = 0;
      for (int64_t j = 0; j < cols; ++j) {
        const double of_out = incoming(t, head * cols + j).value;
        double of_delta = 0;
        for (int64_t i = 0, n = j; i < rows; ++i, n += cols) {
          of_query[i] += (decayed[n] + key.at[i] * beta * error[j]) * of_out;
          of_delta += key.at[i] * (of_s[n] += query.at[i] * of_out);
        }
        of_beta += of_delta * error[j];
        all[kV](t, head * cols + j) = beta * of_delta;
        for (int64_t i = 0, n = j; i < rows; ++i, n += cols) {
          of_key[i] += beta * (of_s[n] * error[j] - decayed[n] * of_delta);
          of_log_factor += decayed[n] * (of_s[n] -= key.at[i] * beta * of_delta);
        }
      }
      for (double& x : of_s) x *= positions[t] == 0 ? 0 : std::exp(log_factor);
      query.add_gradient(&all[kQ](t, key_col), of_query);
      key.add_gradient(&all[kK](t, key_col), of_key);
      all[kStep](t, head) = of_beta * beta * (1 - beta);
      all[kDecay](t, head) = -of_log_factor * rate / (1 + std::exp(-biased(t)));
      all[kLogRate](0, head).value += of_log_factor * log_factor;
      all[kDecayBias](0, head).value += all[kDecay](t, head).value;
    }
    for (int64_t n = 0; n < rows * cols; ++n) {
      all[kState].values[first + n] = s[n];
      all[kFirstState].values[first + n] = of_s[n];
    }
  }
};

template <class Case>
Run running(const Case& tested) {
  return [&](Bench& bench) { return tested.run(bench); };
}

}  // namespace

TEST_CASE("the short convolution and its gradients match their definitions", "[recurrence]") {
  CHOOSE(shape, Shape{0, 8}, Shape{1, 1}, Shape{70, 13}, Shape{5, 517, Layout::unaligned},
         Shape{33, 37, Layout::padded}, Shape{3, 21, Layout::far});
  CHOOSE_FLOAT_DTYPE(dtype);
  CHOOSE(gated, false, true);
  // Rows shorter than the filter, and one that starts just past the edge of a band.
  std::vector<int32_t> positions = positions_of({2, 1, 30, 37});
  positions.resize(shape.rows);
  const Filtering tested(shape, dtype, dtype == DType::bf16 ? 2 : gated ? 3 : kMaxTaps, gated, positions);
  CHECK(faults(shape.layout, running(tested), tested.expected()) == kNone);
}

TEST_CASE("the short convolution reads the tokens that a cache kept", "[recurrence]") {
  CHOOSE(gated, false, true);
  CHOOSE(lengths, std::vector<int32_t>{5}, std::vector<int32_t>{2, 3});
  const Filtering tested({5, 9}, DType::f16, kMaxTaps, gated, positions_of(lengths));
  const auto last_two = [&](Bench& bench) {
    const Tensor out = bench.blank(2, 9, tested.out_dtype());
    bench->convolve(out, tested.place(bench, 3));
    return Outputs{out};
  };
  CHECK(faults(Layout::dense, last_two, {rows_of(tested.expected().front(), 3)}) == kNone);
}

TEST_CASE("the delta rule and its gradients match the recurrence", "[recurrence]") {
  CHOOSE(shape, RuleShape{{}, 1, 1, 4, 4, Layout::dense, DType::f32, 5}, RuleShape{{1}, 1, 1, 2, 1},
         RuleShape{{1}, 1, 2, 16, 8, Layout::dense, DType::f16, 9},
         RuleShape{{31, 1, 32, 2, 45}, 2, 6, 7, 5, Layout::unaligned, DType::bf16},
         RuleShape{{100}, 2, 2, 36, 40, Layout::padded, DType::f16, 3}, RuleShape{{3}, 1, 2, 9, 6, Layout::far},
         RuleShape{{37, 6}, 1, 2, kMaxDeltaHeadSize, kMaxDeltaHeadSize, Layout::dense, DType::f32, 1});
  const Recurring tested(shape);
  CHECK(faults(shape.layout, running(tested), tested.expected()) == kNone);
}

TEST_CASE("the delta rule is exact for tiny keys and for rates far out of the ordinary", "[recurrence]") {
  Recurring tested({{50}, 1, 2, 8, 8, Layout::dense, DType::f16});
  for (const int64_t token : {3, 33}) {
    tested.decay(token, 0) = tested.step(token + 2, 1) = 600;
    tested.decay(token + 4, 1) = tested.step(token + 6, 0) = -60000;
    for (int64_t col = 0; col < 8; ++col) tested.k(token + 1, col) = tested.q(token + 1, col) = 0x1p-12;
  }
  CHECK(faults(Layout::dense, running(tested), tested.expected()) == kNone);
}

TEST_CASE("the recurrences pass overflow on", "[recurrence]") {
  CHOOSE(poison, as<double>{}, kNan, kInfinity);
  CHOOSE(gated, false, true);
  Filtering filtering({6, 5}, DType::f16, 3, gated, positions_of({6}));
  filtering.x(2, 3) = filtering.incoming(4, 1) = poison;
  CHECK(all_overflow(running(filtering)));
  Recurring recurring({{40}, 1, 1, 4, 4, Layout::dense, DType::f16, 1});
  recurring.v(5, 2) = recurring.incoming(35, 1) = poison;
  CHECK(all_overflow(running(recurring)));
}

}  // namespace finetune::test::recurrence
