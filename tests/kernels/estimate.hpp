// The arithmetic of the references. Each number is worked out in double precision and carries a first-order bound on
// how far the same steps in fp32 could stray from it. That bound is the tolerance, so no test chooses one.
#pragma once

#include <vector>

#include "core/dtype.hpp"

namespace finetune::test {

struct Estimate {
  Estimate(double exact = 0, double bound = 0) : value(exact), error(bound) {}

  double value;
  double error;
};

// Each costs one fp32 epsilon. That is two roundings, which leaves room for a constant's, or for another order.
Estimate operator+(Estimate a, Estimate b);
Estimate operator-(Estimate a, Estimate b);
Estimate operator*(Estimate a, Estimate b);
Estimate operator/(Estimate a, Estimate b);
Estimate sqrt(Estimate x);
// Each costs four, as vector maths libraries promise.
Estimate exp(Estimate x);
Estimate log(Estimate x);
Estimate tanh(Estimate x);
// Four epsilons of 1, not of the result: GELU adds it to 1, and the usual approximations bound the absolute error.
Estimate erf(Estimate x);

using Numbers = std::vector<Estimate>;

// In any order, n roundings are taken to add up like a random walk, to sqrt(n) of them.
Estimate sum(const Numbers& terms);
Estimate dot(const Numbers& a, const Numbers& b);
// log(sum(exp(terms))).
Estimate log_sum_exp(const Numbers& terms);

struct Matrix {
  Matrix() = default;
  Matrix(int64_t row_count, int64_t col_count, Estimate filler = {})
      : rows(row_count), cols(col_count), values(row_count * col_count, filler) {}

  Estimate& operator()(int64_t row, int64_t col) { return values[row * cols + col]; }
  const Estimate& operator()(int64_t row, int64_t col) const { return values[row * cols + col]; }
  Numbers row(int64_t index) const { return {values.begin() + index * cols, values.begin() + (index + 1) * cols}; }
  Matrix columns(int64_t first, int64_t count) const;
  Matrix transposed() const;
  void add_to_columns(int64_t first, const Matrix& terms);

  int64_t rows = 0;
  int64_t cols = 0;
  Numbers values;
};

// The matrix of function(row, col).
template <class Function>
Matrix tabulate(int64_t rows, int64_t cols, Function function) {
  Matrix result(rows, cols);
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t col = 0; col < cols; ++col) result(row, col) = function(row, col);
  }
  return result;
}

// The matrix of function(first(row, col), others(row, col)...).
template <class Function, class... Others>
Matrix map(Function function, const Matrix& first, const Others&... others) {
  return tabulate(first.rows, first.cols,
                  [&](int64_t row, int64_t col) { return function(first(row, col), others(row, col)...); });
}

Matrix operator+(const Matrix& a, const Matrix& b);
Matrix operator*(const Matrix& a, const Matrix& b);
Matrix row_of(const std::vector<int32_t>& integers);
// One row.
Matrix column_sums(const Matrix& x);

// Adds the error of storing each element as `dtype`.
Matrix stored_as(DType dtype, Matrix matrix);
// The nearest values that `dtype` holds, with no error.
Matrix rounded_to(DType dtype, Matrix matrix);
// Uniform within `spread` of `centre`, and exact in `dtype`.
Matrix random_matrix(uint64_t seed, int64_t rows, int64_t cols, DType dtype = DType::f32, double spread = 1,
                     double centre = 0);

}  // namespace finetune::test
