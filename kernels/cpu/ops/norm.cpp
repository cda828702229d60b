// LayerNorm and RMSNorm. With n = (x - mean) / deviation and g = out_gradient * weight, the gradient of a row is
// (g - mean(g) - n * mean(g * n)) / deviation. RMSNorm has 0 for both the mean and mean(g).
#include <cmath>

#include "cpu/ops/dropout.hpp"
#include "cpu/ops/norm_weight.hpp"
#include "cpu/runtime/chunks.hpp"
#include "cpu/runtime/cpu_backend.hpp"
#include "cpu/simd/simd.hpp"

namespace finetune::cpu {
namespace {

void standardise(ChunkBuffer& out, const Chunk& chunk, const Tensor& x, const Tensor& statistics) {
  const float* mean_and_scale = statistics.row<float>(chunk.row);
  simd::standardise(out.data(), chunk.in(x), mean_and_scale[0], mean_and_scale[1], chunk.count);
}

void write_output(Tensor out, const Chunk& chunk, ChunkBuffer& normed, const Norm& norm, Tensor residual) {
  write_chunk(out, chunk, [&](float* result) {
    float* own = residual ? normed.data() : result;
    apply_weight(own, normed.data(), chunk.of(norm.weight), norm.weight_offset, chunk.count);
    if (norm.bias) simd::add_scaled(own, own, chunk.of(norm.bias), 1, chunk.count);
    if (residual) simd::add_scaled(result, chunk.in(residual), own, 1, chunk.count);
  });
}

void add_row_gradient(int64_t row, Tensor x_gradient, Tensor out_gradient, Tensor statistics, Tensor x,
                      const Norm& norm, const NormByproducts& byproducts) {
  ChunkBuffer normed;
  ChunkBuffer weighted;
  const auto prepare = [&](const Chunk& chunk) {
    standardise(normed, chunk, x, statistics);
    apply_weight(weighted.data(), ChunkReader(out_gradient, chunk).data(), chunk.of(norm.weight), norm.weight_offset,
                 chunk.count);
  };
  float sum = 0;
  float correlation = 0;
  for_each_chunk_of_row(row, x.cols, [&](const Chunk& chunk) {
    prepare(chunk);
    if (norm.kind == NormKind::layer) sum += simd::sum(weighted.data(), chunk.count);
    correlation += simd::dot(weighted.data(), normed.data(), chunk.count);
  });
  const auto width = static_cast<float>(x.cols);
  for_each_chunk_of_row(row, x.cols, [&](const Chunk& chunk) {
    if (x.cols > kChunk) prepare(chunk);
    simd::standardise(weighted.data(), weighted.data(), sum / width, 1, chunk.count);
    simd::add_scaled(weighted.data(), weighted.data(), normed.data(), -correlation / width, chunk.count);
    float* total = x_gradient ? chunk.in(x_gradient) : weighted.data();
    const float inverse_deviation = statistics.row<float>(row)[1];
    if (x_gradient) {
      simd::add_scaled(total, total, weighted.data(), inverse_deviation, chunk.count);
    } else {
      simd::scale(total, total, inverse_deviation, chunk.count);
    }
    if (byproducts.out) write_output(byproducts.out, chunk, normed, norm, {});
    const auto& [branch, dropout, scale] = byproducts.branch;
    if (branch) write_dropped(branch, chunk, total, {}, dropout, scale);
  });
}

}  // namespace

void CpuBackend::norm(Tensor out, Tensor statistics, Tensor x, const Norm& norm) {
  const auto width = static_cast<float>(x.cols);
  parallel_for(x.rows, x.elements(), [&](int64_t row) {
    const float mean = norm.kind == NormKind::layer ? simd::sum(x.row<float>(row), x.cols) / width : 0;
    const float variance = simd::sum_squared_deviations(x.row<float>(row), mean, x.cols) / width;
    statistics.row<float>(row)[0] = mean;
    const float unit = norm.row_scales ? norm.row_scales.row<float>()[row] : 1;
    statistics.row<float>(row)[1] = 1 / std::sqrt(variance + norm.epsilon * unit * unit);
    for_each_chunk_of_row(row, x.cols, [&](const Chunk& chunk) {
      ChunkBuffer normed;
      standardise(normed, chunk, x, statistics);
      write_output(out, chunk, normed, norm, norm.residual);
    });
  });
}

void CpuBackend::norm_backward(Tensor x_gradient, const NormGradients& gradients, Tensor out_gradient,
                               Tensor statistics, Tensor x, const Norm& norm, const NormByproducts& byproducts) {
  if (gradients.bias) add_column_sums(gradients.bias, out_gradient);
  if (gradients.weight) {
    for_each_band(x, [&](Chunk chunk) {
      ChunkBuffer normed;
      ChunkBuffer sums{};
      for (; chunk.row < x.rows; ++chunk.row) {
        standardise(normed, chunk, x, statistics);
        simd::multiply_add(sums.data(), sums.data(), normed.data(), ChunkReader(out_gradient, chunk).data(),
                           chunk.count);
      }
      simd::add_scaled(chunk.of(gradients.weight), chunk.of(gradients.weight), sums.data(), 1, chunk.count);
    });
  }
  parallel_for(x.rows, x.elements(),
               [&](int64_t row) { add_row_gradient(row, x_gradient, out_gradient, statistics, x, norm, byproducts); });
}

}  // namespace finetune::cpu
