// The bias of q, k and v, the QK norms and RoPE, a head at a time.
#include <cmath>

#include "cpu/ops/norm_weight.hpp"
#include "cpu/runtime/chunks.hpp"
#include "cpu/runtime/cpu_backend.hpp"
#include "cpu/simd/simd.hpp"

namespace finetune::cpu {
namespace {

static_assert(kCpuMaxHeadSize <= kChunk, "a head is one chunk");

void apply_head_weight(float* values, const Chunk& head, const Rope& rope) {
  const Tensor weight = head.first < rope.query_cols ? rope.query_weight : rope.key_weight;
  apply_weight(values, values, weight.row<float>(), rope.weight_offset, head.count);
}

// RMSNorm without its weight. Returns 1 / deviation.
float normalise(float* out, const float* x, int64_t count, float epsilon) {
  const float inverse_deviation =
      1 / std::sqrt(simd::sum_squared_deviations(x, 0, count) / static_cast<float>(count) + epsilon);
  simd::scale(out, x, inverse_deviation, count);
  return inverse_deviation;
}

void rotate(float* values, const Chunk& head, const Rope& rope, float direction) {
  if (!rope.table) return;
  const int32_t position = rope.positions.row<int32_t>()[head.row];
  const float* cosines = rope.table.row<float>(position);
  const int64_t half = rope.table.cols / 2;
  simd::rope(values, values + half, cosines, cosines + half, direction, half);
  if (rope.query_scales && head.first < rope.query_cols)
    simd::scale(values, values, rope.query_scales.row<float>()[position], head.count);
}

// Turns `gradient` from that of a head's norm into that of its input, and adds the weight's to `weight_sums`.
void head_norm_backward(float* gradient, float* weight_sums, Tensor qkv, const Chunk& head, const Rope& rope) {
  const int64_t size = head.count;
  ChunkBuffer normed;
  const float inverse_deviation =
      normalise(normed.data(), ChunkReader({qkv, rope.bias}, head).data(), size, rope.epsilon);
  simd::multiply_add(weight_sums, weight_sums, gradient, normed.data(), size);
  apply_head_weight(gradient, head, rope);
  const float along = simd::dot(gradient, normed.data(), size) / static_cast<float>(size);
  simd::add_scaled(gradient, gradient, normed.data(), -along, size);
  simd::scale(gradient, gradient, inverse_deviation, size);
}

}  // namespace

void CpuBackend::rope(Tensor out, Tensor qkv, const Rope& rope) {
  parallel_for(qkv.rows, qkv.elements(), [&](int64_t row) {
    for (Chunk head{row, 0, rope.head_size}; head.first < (rope.bias ? qkv : out).cols; head.first += head.count) {
      const ChunkReader in({qkv, rope.bias}, head);
      const bool is_value = head.first >= out.cols;
      write_chunk(is_value ? qkv : out, head, [&](float* values) {
        if (rope.query_weight && !is_value) {
          normalise(values, in.data(), head.count, rope.epsilon);
          apply_head_weight(values, head, rope);
        } else if (values != in.data()) {
          std::copy_n(in.data(), head.count, values);
        }
        if (!is_value) rotate(values, head, rope, 1);
      });
    }
  });
}

void CpuBackend::rope_backward(Tensor gradient, const RopeGradients& gradients, Tensor qkv, const Rope& rope) {
  // The weights' gradients are summed in a fixed number of bands of rows, so they do not depend on the threads.
  constexpr int64_t kBands = 64;
  static_assert(kBands * 2 * kCpuMaxHeadSize * sizeof(float) <= kCpuWorkspacePerThread);
  const int64_t size = rope.head_size;
  const Tensor band_sums = Tensor::dense(workspace_.get(), DType::f32, kBands, 2 * size);
  if (rope.query_weight) zero(band_sums);
  parallel_for(kBands, gradient.elements(), [&](int64_t band) {
    for (int64_t row = gradient.rows * band / kBands; row < gradient.rows * (band + 1) / kBands; ++row) {
      for (Chunk head{row, 0, size}; head.first < gradient.cols; head.first += size) {
        update_chunk(gradient, head, [&](float* values) {
          rotate(values, head, rope, -1);
          float* sums = band_sums.row<float>(band) + (head.first < rope.query_cols ? 0 : size);
          if (rope.query_weight) head_norm_backward(values, sums, qkv, head, rope);
        });
      }
    }
  });
  if (gradients.query_weight) add_column_sums(gradients.query_weight, band_sums.slice_cols(0, size));
  if (gradients.key_weight) add_column_sums(gradients.key_weight, band_sums.slice_cols(size, size));
}

}  // namespace finetune::cpu
