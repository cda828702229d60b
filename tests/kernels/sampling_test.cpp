// The choice of tokens, and what else a cache of several texts needs.
#include <cmath>

#include "kernels/choices.hpp"

namespace finetune::test {
namespace {

// Every row has the same list.
Run choosing(const Matrix& logits, Sampling sampling, const std::vector<int32_t>& list = {},
             const Matrix& draws = {1, 1}) {
  return [=](Bench& bench) {
    std::vector<int32_t> listed;
    std::vector<int32_t> ends;
    for (int64_t row = 0; row < logits.rows; ++row) {
      listed.insert(listed.end(), list.begin(), list.end());
      ends.push_back(static_cast<int32_t>(listed.size()));
    }
    const Tensor tokens = bench.blank_dense(1, logits.rows);
    bench->sample(tokens, bench.place(logits), sampling,
                  {bench.integers(listed), bench.integers(ends), bench.place_dense(draws)});
    return Outputs{tokens};
  };
}

TEST_CASE("sample takes the first of the largest logits, after the penalty and the bans", "[sample]") {
  CHOOSE(vocab_size, 7, 303, 9001);
  CHOOSE(sign, 1, -1);
  const int32_t last = vocab_size - 1;
  Matrix logits(1, vocab_size, -50);
  // The penalty of 2 takes both of these below the third, whatever their sign.
  logits(0, 3) = logits(0, last) = sign > 0 ? 6 : -4;
  logits(0, 5) = sign > 0 ? 4 : -6;
  const auto faults_in_choosing = [&](double token, const std::vector<int32_t>& list) {
    return faults(Layout::dense, choosing(logits, {.repetition_penalty = 2}, list), {Matrix(1, 1, token)});
  };
  CHECK(faults_in_choosing(3, {}) == kNone);
  CHECK(faults_in_choosing(last, {3}) == kNone);
  CHECK(faults_in_choosing(5, {last, 3}) == kNone);
  CHECK(faults_in_choosing(last, {last, ~5, ~3}) == kNone);
}

TEST_CASE("sample gives each token the share of the draws that temperature, top-k, top-p and min-p leave", "[sample]") {
  struct Case {
    Sampling sampling;
    std::array<int, 4> shares;
    std::vector<int32_t> list = {};
  };
  const std::vector<Case> cases{{{.temperature = 1}, {1, 4, 2, 3}},
                                {{.temperature = 0.5}, {1, 16, 4, 9}},
                                {{.temperature = 1, .top_k = 2}, {0, 4, 0, 3}},
                                {{.temperature = 1, .top_k = 1000}, {1, 4, 2, 3}},
                                {{.temperature = 1, .top_p = 0.75}, {0, 4, 2, 3}},
                                {{.temperature = 1, .top_k = 3, .top_p = 0.75}, {0, 4, 0, 3}},
                                {{.temperature = 1, .min_p = 0.6F}, {0, 4, 0, 3}},
                                {{.temperature = 1}, {1, 0, 2, 3}, {~2}}};
  CHOOSE(index, range(0, 8));
  const Case& given = cases.at(index);
  // Two are in one thread's run, and the others in another warp's.
  constexpr std::array kTokens{1, 2, 150, 202};
  constexpr std::array kWeights{1, 4, 2, 3};
  std::vector<int32_t> expected;
  for (size_t i = 0; i < kTokens.size(); ++i) expected.insert(expected.end(), given.shares[i], kTokens[i]);
  const int64_t rows = std::ssize(expected);
  Matrix logits(rows, 203, -80);
  for (int64_t row = 0; row < rows; ++row) {
    for (size_t i = 0; i < kTokens.size(); ++i) logits(row, kTokens[i]) = 7 + std::log(kWeights[i]);
  }
  const auto middle = [&](int64_t, int64_t row) {
    return (static_cast<double>(row) + 0.5) / static_cast<double>(rows);
  };
  CHECK(faults(Layout::padded, choosing(logits, given.sampling, given.list, tabulate(1, rows, middle)),
               {row_of(expected)}) == kNone);
}

TEST_CASE("sample passes overflow on, even in a banned token", "[sample]") {
  CHOOSE(fault, double{kNan}, double{INFINITY}, -double{INFINITY});
  Matrix logits = random_matrix(1, 1, 700);
  logits(0, 650) = fault;
  CHECK(all_overflow(choosing(logits, {.temperature = fault < 0 ? 1.0F : 0.0F}, {~650})));
}

TEST_CASE("put_rows replaces the chosen rows of a table and no others", "[rows]") {
  CHOOSE(shape, Shape{3, 16}, Shape{3, 37, Layout::unaligned});
  CHOOSE_FLOAT_DTYPE(dtype);
  const Matrix table = random_matrix(1, 5, shape.cols, dtype);
  const Matrix rows = random_matrix(2, shape.rows, shape.cols, dtype);
  const Run run = [&](Bench& bench) {
    const Tensor out = bench.place(table, dtype);
    bench->put_rows(out, bench.place(rows, dtype), bench.integers({4, 2, 0}));
    return Outputs{out};
  };
  const auto after = [&](int64_t row, int64_t col) { return row % 2 == 0 ? rows(2 - row / 2, col) : table(row, col); };
  CHECK(faults(shape.layout, run, {tabulate(5, shape.cols, after)}) == kNone);
}

}  // namespace
}  // namespace finetune::test
