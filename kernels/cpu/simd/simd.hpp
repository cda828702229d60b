// The inner loops of the CPU kernels, on runs of floats. Highway compiles each for several instruction sets and
// picks one at run time. An output may be the same run as an input.
#pragma once

#include "backend/optimizer_math.hpp"
#include "backend/stochastic_rounding.hpp"

namespace finetune::cpu::simd {

// --- simd_math.cpp: reductions and transcendental functions ---

float sum(const float* x, int64_t count);
float dot(const float* a, const float* b, int64_t count);
float sum_squared_deviations(const float* x, float mean, int64_t count);
float max(const float* x, int64_t count);
// out = exp(x - shift). Returns the sum of `out`.
float exp_shifted(float* out, const float* x, float shift, int64_t count);
// out = cap * tanh(x / cap), and its derivative in `slopes` unless that is null. Infinity gives NaN, so that the cap
// hides no overflow.
void soft_cap(float* out, float* slopes, const float* x, float cap, int64_t count);
void activate(float* out, const float* x, Activation activation, int64_t count);
// out = gradient * activation'(x)
void activate_backward(float* out, const float* gradient, const float* x, Activation activation, int64_t count);
// out = activation(gate) * up
void glu(float* out, const float* gate, const float* up, Activation activation, int64_t count);
// Replaces `gate` and `up` by their gradients.
void glu_backward(float* gate, float* up, const float* gradient, Activation activation, int64_t count);

// --- simd_rows.cpp: a vector times a matrix of any floating-point dtype ---

// out[r] = x . matrix[r]
void dot_rows(float* out, const float* x, const Tensor& matrix);
// out += the sum of weights[r] * matrix[r]
void mix_rows(float* out, const float* weights, const Tensor& matrix);

// --- simd_loops.cpp: plain arithmetic ---

// The `convert` of core/dtype.hpp, with the same results.
void convert(void* out, DType out_dtype, const void* in, DType in_dtype, int64_t count);
// out = scale * x
void scale(float* out, const float* x, float scale, int64_t count);
// out = base + scale * x
void add_scaled(float* out, const float* base, const float* x, float scale, int64_t count);
// out = a * b
void multiply(float* out, const float* a, const float* b, int64_t count);
// out = (x - mean) * scale
void standardise(float* out, const float* x, float mean, float scale, int64_t count);
// out = base + a * b
void multiply_add(float* out, const float* base, const float* a, const float* b, int64_t count);
// Turns each pair (first[i], second[i]) by its angle, forwards if `direction` is 1 and backwards if it is -1.
void rope(float* first, float* second, const float* cosines, const float* sines, float direction, int64_t count);
// out[i] = x[i] / (1 - probability), or 0, by the random number at first_index + i * index_step.
void drop(float* out, const float* x, float probability, uint64_t key, int64_t first_index, int32_t index_step,
          int64_t count);

// Moves each of a chunk's values to a neighbour in the 16-bit `dtype`.
void round_by_chance(float* values, DType dtype, const Rounding& rounding, int64_t count);

void adamw(float* weights, const float* gradient, float* first, float* second, const UpdateRule& rule, int64_t count);
void adagrad(float* weights, const float* gradient, float* sums, const UpdateRule& rule, int64_t count);
// One quantisation block, with its two scales.
void adamw8bit(float* weights, const float* gradient, uint8_t* first, uint8_t* second, float* scales,
               const UpdateRule& rule);

}  // namespace finetune::cpu::simd
