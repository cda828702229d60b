// The greedy choice of a token.
#include <cmath>

#include "kernels/choices.hpp"

namespace finetune::test {
namespace {

Run choosing(const Matrix& logits, const std::vector<int32_t>& repeated = {}, const std::vector<int32_t>& banned = {}) {
  return [=](Bench& bench) {
    const Tensor token = bench.blank_dense(1, 1);
    bench->argmax(token, bench.place_dense(logits), {bench.integers(repeated), 2, bench.integers(banned)});
    return Outputs{token};
  };
}

std::string faults_in_choosing(double token, const Run& run) {
  return faults(Layout::dense, run, {Matrix(1, 1, token)});
}

TEST_CASE("argmax takes the first of the largest logits, after the penalty and the bans", "[argmax]") {
  CHOOSE(vocab_size, 7, 303, 9001);
  CHOOSE(sign, 1, -1);
  const int32_t last = vocab_size - 1;
  Matrix logits(1, vocab_size, -50);
  // The penalty of 2 takes both of these below the third, whatever their sign.
  logits(0, 3) = logits(0, last) = sign > 0 ? 6 : -4;
  logits(0, 5) = sign > 0 ? 4 : -6;
  CHECK(faults_in_choosing(3, choosing(logits)) == kNone);
  CHECK(faults_in_choosing(last, choosing(logits, {3})) == kNone);
  CHECK(faults_in_choosing(5, choosing(logits, {last, 3})) == kNone);
  CHECK(faults_in_choosing(last, choosing(logits, {last}, {5, 3})) == kNone);
}

TEST_CASE("argmax passes overflow on, even in a banned token", "[argmax]") {
  CHOOSE(fault, double{kNan}, double{INFINITY}, -double{INFINITY});
  Matrix logits = random_matrix(1, 1, 700);
  logits(0, 650) = fault;
  CHECK(all_overflow(choosing(logits, {}, {650})));
}

}  // namespace
}  // namespace finetune::test
