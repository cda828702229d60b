// How the kernels share out work, and how they treat every dtype as fp32: a row is handled a chunk at a time, and a
// 16-bit chunk is converted in a buffer that stays in the first-level cache.
#pragma once

#include <algorithm>
#include <array>

#include "core/arithmetic.hpp"
#include "core/tensor.hpp"
#include "cpu/simd/simd.hpp"

namespace finetune::cpu {

constexpr int64_t kChunk = 2048;
constexpr int64_t kBand = 128;
constexpr int64_t kMinParallelElements = 16384;

// Runs body(0) to body(count - 1). `elements` is the size of the whole job: a small one is not worth waking threads.
template <class Body>
void parallel_for(int64_t count, int64_t elements, const Body& body) {
#pragma omp parallel for schedule(static) if (elements >= kMinParallelElements && count > 1)
  for (int64_t i = 0; i < count; ++i) body(i);
}

// A run of columns in one row.
struct Chunk {
  int64_t row;
  int64_t first;
  int64_t count;

  float* in(const Tensor& fp32) const { return fp32.row<float>(row) + first; }
  // The same columns of a vector.
  float* of(const Tensor& fp32_vector) const { return fp32_vector.row<float>() + first; }
};

template <class Body>
void for_each_chunk_of_row(int64_t row, int64_t cols, const Body& body) {
  for (int64_t first = 0; first < cols; first += kChunk) body(Chunk{row, first, std::min(kChunk, cols - first)});
}

// Visits every chunk of a tensor shaped like `shape`, in parallel.
template <class Body>
void for_each_chunk(const Tensor& shape, const Body& body) {
  const int64_t per_row = ceil_div(shape.cols, kChunk);
  parallel_for(shape.rows * per_row, shape.elements(), [&](int64_t index) {
    const int64_t first = index % per_row * kChunk;
    body(Chunk{index / per_row, first, std::min(kChunk, shape.cols - first)});
  });
}

// Visits narrow bands of columns, as chunks of row 0, in parallel. Sums down a band do not depend on the threads.
template <class Body>
void for_each_band(const Tensor& shape, const Body& body) {
  parallel_for(ceil_div(shape.cols, kBand), shape.elements(), [&](int64_t band) {
    body(Chunk{0, band * kBand, std::min(kBand, shape.cols - band * kBand)});
  });
}

using ChunkBuffer = std::array<float, kChunk>;

class ChunkReader {
 public:
  ChunkReader(const Tensor& tensor, const Chunk& chunk) {
    if (tensor.dtype == DType::f32) {
      values_ = chunk.in(tensor);
    } else {
      simd::convert(buffer_.data(), DType::f32, tensor.at(chunk.row, chunk.first), tensor.dtype, chunk.count);
    }
  }
  ChunkReader(const Biased& biased, const Chunk& chunk) : ChunkReader(biased.values, chunk) {
    if (!biased.bias) return;
    simd::add_scaled(buffer_.data(), data(), chunk.of(biased.bias), 1, chunk.count);
    values_ = nullptr;
  }
  const float* data() const { return values_ != nullptr ? values_ : buffer_.data(); }

 private:
  const float* values_ = nullptr;
  ChunkBuffer buffer_;
};

// Lets `fill` write a chunk of `tensor` as floats.
template <class Fill>
void write_chunk(const Tensor& tensor, const Chunk& chunk, const Fill& fill) {
  if (tensor.dtype == DType::f32) return fill(chunk.in(tensor));
  ChunkBuffer buffer;
  fill(buffer.data());
  simd::convert(tensor.at(chunk.row, chunk.first), tensor.dtype, buffer.data(), DType::f32, chunk.count);
}

// Lets `change` read and rewrite a chunk of `tensor` as floats.
template <class Change>
void update_chunk(const Tensor& tensor, const Chunk& chunk, const Change& change) {
  write_chunk(tensor, chunk, [&](float* values) {
    if (tensor.dtype != DType::f32) {
      simd::convert(values, DType::f32, tensor.at(chunk.row, chunk.first), tensor.dtype, chunk.count);
    }
    change(values);
  });
}

}  // namespace finetune::cpu
