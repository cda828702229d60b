#include "kernels/estimate.hpp"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <functional>

#include "core/random.hpp"

namespace finetune::test {
namespace {

constexpr double kFunctionEpsilons = 4;

// FLT_MIN lets a result below the normal range be flushed to zero.
Estimate computed(double value, double inherited_error, double epsilons = 1) {
  return {value, inherited_error + epsilons * FLT_EPSILON * std::abs(value) + FLT_MIN};
}

}  // namespace

Estimate operator+(Estimate a, Estimate b) { return computed(a.value + b.value, a.error + b.error); }

Estimate operator-(Estimate a, Estimate b) { return computed(a.value - b.value, a.error + b.error); }

Estimate operator*(Estimate a, Estimate b) {
  return computed(a.value * b.value, std::abs(a.value) * b.error + std::abs(b.value) * a.error + a.error * b.error);
}

Estimate operator/(Estimate a, Estimate b) {
  const double quotient = a.value / b.value;
  return computed(quotient, (a.error + std::abs(quotient) * b.error) / std::abs(b.value));
}

Estimate sqrt(Estimate x) {
  const double root = std::sqrt(x.value);
  return computed(root, x.error < x.value ? root - std::sqrt(x.value - x.error) : std::sqrt(x.error));
}

Estimate exp(Estimate x) {
  const double power = std::exp(x.value);
  return computed(power, power == 0 ? 0 : power * x.error, kFunctionEpsilons);
}

Estimate log(Estimate x) { return computed(std::log(x.value), x.error / x.value, kFunctionEpsilons); }

Estimate tanh(Estimate x) {
  const double value = std::tanh(x.value);
  return computed(value, (1 - value * value) * x.error, kFunctionEpsilons);
}

Estimate erf(Estimate x) {
  return {std::erf(x.value), M_2_SQRTPI * std::exp(-x.value * x.value) * x.error + kFunctionEpsilons * FLT_EPSILON};
}

Estimate sum(const Numbers& terms) {
  Estimate total;
  double magnitude = 0;
  for (const Estimate& term : terms) {
    total = {total.value + term.value, total.error + term.error};
    magnitude += std::abs(term.value);
  }
  return {total.value, total.error + std::sqrt(static_cast<double>(terms.size())) * FLT_EPSILON * magnitude};
}

Estimate dot(const Numbers& a, const Numbers& b) {
  Numbers terms(a.size());
  for (size_t i = 0; i < a.size(); ++i) terms[i] = a[i] * b[i];
  return sum(terms);
}

Estimate log_sum_exp(const Numbers& terms) {
  double largest = -HUGE_VAL;
  for (const Estimate& term : terms) largest = std::max(largest, term.value);
  Numbers powers;
  for (const Estimate& term : terms) powers.push_back(exp(term - largest));
  return largest + log(sum(powers));
}

Matrix Matrix::columns(int64_t first, int64_t count) const {
  return tabulate(rows, count, [&](int64_t row, int64_t col) { return (*this)(row, first + col); });
}

Matrix Matrix::transposed() const {
  return tabulate(cols, rows, [&](int64_t row, int64_t col) { return (*this)(col, row); });
}

void Matrix::add_to_columns(int64_t first, const Matrix& terms) {
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t col = 0; col < terms.cols; ++col) {
      Estimate& total = (*this)(row, first + col);
      total = total + terms(row, col);
    }
  }
}

Matrix operator+(const Matrix& a, const Matrix& b) { return map(std::plus<Estimate>(), a, b); }

Matrix operator*(const Matrix& a, const Matrix& b) {
  Numbers terms(a.cols);
  return tabulate(a.rows, b.cols, [&](int64_t row, int64_t col) {
    for (int64_t i = 0; i < a.cols; ++i) terms[i] = a(row, i) * b(i, col);
    return sum(terms);
  });
}

Matrix row_of(const std::vector<int32_t>& integers) {
  return tabulate(1, std::ssize(integers), [&](int64_t, int64_t col) { return integers[col]; });
}

Matrix column_sums(const Matrix& x) { return Matrix(1, x.rows, 1) * x; }

Matrix stored_as(DType dtype, Matrix matrix) {
  if (dtype == DType::f32) return matrix;
  const double half_spacing = dtype == DType::f16 ? 0x1p-11 : 0x1p-8;
  const double least = dtype == DType::f16 ? 0x1p-25 : 0;
  for (Estimate& x : matrix.values) x.error += half_spacing * (std::abs(x.value) + x.error) + least;
  return matrix;
}

Matrix rounded_to(DType dtype, Matrix matrix) {
  for (Estimate& x : matrix.values) {
    const auto single = static_cast<float>(x.value);
    if (dtype == DType::f32) x = single;
    if (dtype == DType::f16) x = f16_to_float(float_to_f16(single));
    if (dtype == DType::bf16) x = bf16_to_float(float_to_bf16(single));
    if (dtype == DType::i32 || dtype == DType::u8) x = std::floor(x.value);
  }
  return matrix;
}

Matrix random_matrix(uint64_t seed, int64_t rows, int64_t cols, DType dtype, double spread, double centre) {
  const uint64_t key = derive_key(seed, 0);
  return rounded_to(dtype, tabulate(rows, cols, [&](int64_t row, int64_t col) {
                      return centre + spread * (2 * random_unit(key, row * cols + col) - 1);
                    }));
}

}  // namespace finetune::test
