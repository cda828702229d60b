// The bias of q, k and v, the QK norms and RoPE.
#include <cmath>

#include "kernels/choices.hpp"

namespace finetune::test {
namespace {

struct RopeShape {
  int64_t tokens, head_size, heads, kv_heads;
  Layout layout = Layout::dense;
};

std::ostream& operator<<(std::ostream& out, const RopeShape& shape) {
  return out << shape.tokens << " tokens, " << shape.heads << " heads of " << shape.head_size << " on "
             << shape.kv_heads << ", " << shape.layout;
}

struct RopeSteps {
  bool bias, norm, rotation;
  bool unusual = false;  // only a part of each head rotates, the weights have an offset, and the queries have scales
};

std::ostream& operator<<(std::ostream& out, const RopeSteps& steps) {
  return out << (steps.bias ? "bias " : "") << (steps.norm ? "norm " : "") << (steps.rotation ? "rotation" : "")
             << (steps.unusual ? " unusual" : "");
}

struct RopeCase {
  static constexpr int64_t kPositions = 11;
  static constexpr float kEpsilon = 1e-3F;

  RopeCase(const RopeShape& shape, RopeSteps chosen_steps, DType chosen_dtype)
      : steps(chosen_steps),
        dtype(chosen_dtype),
        size(shape.head_size),
        query_cols(shape.heads * size),
        cols(query_cols + shape.kv_heads * size),
        qkv(random_matrix(1, shape.tokens, cols + shape.kv_heads * size, dtype, 3)),
        bias(steps.bias ? random_matrix(3, 1, qkv.cols) : Matrix(1, qkv.cols)),
        weights{random_matrix(4, 1, size), random_matrix(5, 1, size)},
        gradient(random_matrix(6, shape.tokens, cols, dtype)) {
    const int64_t half = steps.unusual ? round_up(size / 8, 4) : size / 2;
    const Matrix angles = random_matrix(2, kPositions, half, DType::f32, 4);
    table = rounded_to(DType::f32, tabulate(kPositions, 2 * half, [&](int64_t row, int64_t col) {
                         return col < half ? std::cos(angles(row, col).value) : std::sin(angles(row, col - half).value);
                       }));
    for (int64_t token = 0; token < qkv.rows; ++token) positions.push_back(static_cast<int32_t>((token * 7 + 10) % 11));
  }

  float offset() const { return steps.unusual ? 1 : 0; }

  Rope place(Bench& bench) const {
    const auto place_if = [&](bool wanted, const Matrix& values) { return wanted ? bench.place(values) : Tensor{}; };
    return {size,
            query_cols,
            place_if(steps.bias, bias),
            place_if(steps.norm, weights[0]),
            place_if(steps.norm, weights[1]),
            kEpsilon,
            place_if(steps.rotation, table),
            bench.integers(positions),
            offset(),
            steps.unusual ? bench.place_dense(query_scales) : Tensor{}};
  }

  // The outputs are q and k, the input that they came from, and the same done in place.
  Run forward() const {
    return [this](Bench& bench) {
      Outputs out = {bench.blank(qkv.rows, cols, dtype), bench.place(qkv, dtype), bench.place(qkv, dtype)};
      bench->rope(out[0], out[1], place(bench));
      bench->rope(out[2].slice_cols(0, cols), out[2], place(bench));
      return out;
    };
  }

  // Adds to the norms' weights themselves, as their gradients so far.
  Run backward(bool frozen) const {
    return [=, this](Bench& bench) {
      Outputs out = {bench.place(gradient, dtype), bench.place(weights[0]), bench.place(weights[1])};
      const RopeGradients trained{out[1], out[2]};
      bench->rope_backward(out[0], frozen ? RopeGradients{} : trained, bench.place(qkv, dtype), place(bench));
      return out;
    };
  }

  // transformers writes it as x * cos + rotate_half(x) * sin, where rotate_half(a, b) is (-b, a).
  Matrix turned(const Matrix& x, double direction) const {
    const int64_t half = table.cols / 2;
    if (!steps.rotation) return x;
    return tabulate(x.rows, x.cols, [&](int64_t row, int64_t col) {
      const auto scaled = [&](Estimate value) {
        return steps.unusual && col < query_cols ? value * query_scales(0, positions[row]) : value;
      };
      if (col % size >= table.cols) return scaled(x(row, col));
      const bool in_front = col % size < half;
      const int64_t pair = col % size % half;
      const Estimate other = x(row, in_front ? col + half : col - half);
      const Estimate sine = (in_front ? -direction : direction) * table(positions[row], half + pair).value;
      return scaled(x(row, col) * table(positions[row], pair) + other * sine);
    });
  }

  // For each element, the mean of a * b over its head.
  Matrix head_means(const Matrix& a, const Matrix& b) const {
    Matrix means(a.rows, cols);
    for (int64_t first = 0; first < cols; first += size) {
      const Matrix left = a.columns(first, size);
      const Matrix right = b.columns(first, size);
      for (int64_t row = 0; row < a.rows; ++row) {
        std::fill_n(&means(row, first), size, dot(left.row(row), right.row(row)) / static_cast<double>(size));
      }
    }
    return means;
  }

  std::string all_faults(Layout layout, bool frozen) const {
    const auto times = std::multiplies<Estimate>();
    const Matrix biased = tabulate(qkv.rows, qkv.cols, [&](int64_t row, int64_t col) {
      return steps.bias ? qkv(row, col) + bias(0, col) : qkv(row, col);
    });
    const Matrix x = biased.columns(0, cols);
    const Matrix weight = tabulate(x.rows, cols, [&](int64_t, int64_t col) {
      return weights[col < query_cols ? 0 : 1](0, col % size) + offset();
    });
    const Matrix inverse_deviation = map([](Estimate mean) { return 1 / sqrt(mean + kEpsilon); }, head_means(x, x));
    const Matrix normalised = map(times, x, inverse_deviation);

    const Matrix out = stored_as(dtype, turned(steps.norm ? map(times, normalised, weight) : x, 1));
    const Matrix values = stored_as(dtype, biased);
    const auto with_values = [&](const Matrix& front) {
      return tabulate(qkv.rows, qkv.cols,
                      [&](int64_t row, int64_t col) { return col < cols ? front(row, col) : values(row, col); });
    };
    if (const std::string fault = faults(layout, forward(), {out, with_values(qkv), with_values(out)});
        !fault.empty()) {
      return "forward: " + fault;
    }

    const Matrix incoming = turned(gradient, -1);
    std::vector<Matrix> expected = {incoming, weights[0], weights[1]};
    if (steps.norm) {
      const Matrix weighted = map(times, incoming, weight);
      expected[0] = map([](Estimate g, Estimate n, Estimate along, Estimate scale) { return scale * (g - n * along); },
                        weighted, normalised, head_means(weighted, normalised), inverse_deviation);
    }
    const Matrix sums = column_sums(map(times, incoming, normalised));
    for (int64_t first = 0; first < cols && !frozen; first += size) {
      expected[first < query_cols ? 1 : 2].add_to_columns(0, sums.columns(first, size));
    }
    expected[0] = stored_as(dtype, expected[0]);
    return faults(layout, backward(frozen), expected);
  }

  RopeSteps steps;
  DType dtype;
  int64_t size, query_cols, cols;
  Matrix qkv, bias;
  std::array<Matrix, 2> weights;
  Matrix gradient, table;
  Matrix query_scales = random_matrix(7, 1, kPositions, DType::f32, 0.5, 1);
  std::vector<int32_t> positions;
};

}  // namespace

TEST_CASE("rope adds the bias, normalises and turns each head, and its backward pass undoes that", "[rope]") {
  CHOOSE(shape, RopeShape{0, 8, 1, 1}, RopeShape{1, 8, 1, 1}, RopeShape{13, 24, 3, 1}, RopeShape{3, 128, 17, 2},
         RopeShape{19, 64, 2, 2, Layout::padded}, RopeShape{5, 80, 2, 1, Layout::unaligned},
         RopeShape{3, 16, 2, 1, Layout::far}, RopeShape{35, 8, 5, 1});
  CHOOSE_FLOAT_DTYPE(dtype);
  CHOOSE(steps, RopeSteps{false, false, true}, RopeSteps{true, false, true}, RopeSteps{false, true, true},
         RopeSteps{true, true, false});
  CHECK(RopeCase(shape, steps, dtype).all_faults(shape.layout, /*frozen=*/!steps.norm || shape.tokens == 5) == kNone);
}

TEST_CASE("rope takes wide heads, turns only a part of them, offsets the weights and scales the queries", "[rope]") {
  CHOOSE(shape, RopeShape{18, 24, 3, 1}, RopeShape{3, 96, 2, 1, Layout::unaligned}, RopeShape{3, 256, 2, 1},
         RopeShape{3, 512, 4, 1}, RopeShape{2, 328, 1, 1});
  CHOOSE(steps, RopeSteps{true, false, true, true}, RopeSteps{false, true, true, true}, RopeSteps{true, true, true});
  CHECK(RopeCase(shape, steps, steps.bias ? DType::f16 : DType::f32).all_faults(shape.layout, !steps.norm) == kNone);
}

TEST_CASE("the QK norms' gradients take in more tokens than a card has blocks for", "[rope]") {
  CHECK(RopeCase({16'500, 8, 1, 1}, {false, true, true}, DType::f32).all_faults(Layout::dense, /*frozen=*/false) ==
        kNone);
}

TEST_CASE("rope passes overflow on", "[rope]") {
  CHOOSE(poison, as<double>{}, kNan, kInfinity);
  CHOOSE(norm, false, true);
  RopeCase rope({2, 8, 1, 1}, {true, norm, true}, DType::f16);
  rope.gradient(1, 3) = rope.gradient(1, 13) = poison;
  CHECK(all_overflow([&](Bench& bench) {
    Outputs out = rope.backward(/*frozen=*/!norm)(bench);
    out.resize(norm ? 3 : 1);
    return out;
  }));
  rope.qkv(1, 13) = poison;
  CHECK(all_overflow(rope.forward()));
}

}  // namespace finetune::test
