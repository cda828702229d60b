#include <cmath>

#include "cpu/runtime/chunks.hpp"
#include "cpu/runtime/cpu_backend.hpp"
#include "cpu/simd/simd.hpp"

namespace finetune::cpu {
namespace {

// Returns where the result is: `out`, or `in` if there are no scales.
const float* apply_row_scale(float* out, const float* in, const Chunk& chunk, const Gating& gating) {
  if (!gating.row_scales) return in;
  simd::scale(out, in, gating.row_scales.row<float>()[chunk.row], chunk.count);
  return out;
}

}  // namespace

void CpuBackend::activate(Tensor out, Biased x, Activation activation) {
  for_each_chunk(out, [&](const Chunk& chunk) {
    const ChunkReader in(x, chunk);
    write_chunk(out, chunk, [&](float* result) { simd::activate(result, in.data(), activation, chunk.count); });
  });
}

void CpuBackend::activate_backward(Tensor gradient, Biased x, Activation activation, Tensor out) {
  for_each_chunk(gradient, [&](const Chunk& chunk) {
    const ChunkReader in(x, chunk);
    update_chunk(gradient, chunk,
                 [&](float* values) { simd::activate_backward(values, values, in.data(), activation, chunk.count); });
    if (out)
      write_chunk(out, chunk, [&](float* result) { simd::activate(result, in.data(), activation, chunk.count); });
  });
}

void CpuBackend::soft_cap(Tensor x, float cap) {
  for_each_chunk(x, [&](const Chunk& chunk) { simd::soft_cap(chunk.in(x), nullptr, chunk.in(x), cap, chunk.count); });
}

void CpuBackend::glu(Tensor out, Tensor gate, Tensor up, const Gating& gating) {
  const auto multiply = [&](float* product, const Chunk& chunk) {
    simd::glu(product, ChunkReader(gate, chunk).data(), ChunkReader(up, chunk).data(), gating.activation, chunk.count);
  };
  parallel_for(gating.row_scales ? out.rows : 0, out.elements(), [&](int64_t row) {
    float largest = 0;
    for_each_chunk_of_row(row, out.cols, [&](const Chunk& chunk) {
      ChunkBuffer product;
      multiply(product.data(), chunk);
      for (int64_t i = 0; i < chunk.count; ++i) largest = std::max(largest, std::abs(product[i]));
    });
    gating.row_scales.row<float>()[row] = row_scale(largest);
  });
  for_each_chunk(out, [&](const Chunk& chunk) {
    write_chunk(out, chunk, [&](float* result) {
      multiply(result, chunk);
      apply_row_scale(result, result, chunk, gating);
    });
  });
}

void CpuBackend::glu_backward(Tensor gate, Tensor up, Tensor out_gradient, Tensor out, const Gating& gating) {
  for_each_chunk(gate, [&](const Chunk& chunk) {
    const ChunkReader incoming(out_gradient, chunk);
    ChunkBuffer scaled;
    ChunkBuffer product;
    update_chunk(gate, chunk, [&](float* gates) {
      update_chunk(up, chunk, [&](float* ups) {
        if (out) simd::glu(product.data(), gates, ups, gating.activation, chunk.count);
        simd::glu_backward(gates, ups, apply_row_scale(scaled.data(), incoming.data(), chunk, gating),
                           gating.activation, chunk.count);
      });
    });
    if (!out) return;
    simd::convert(out.at(chunk.row, chunk.first), out.dtype,
                  apply_row_scale(product.data(), product.data(), chunk, gating), DType::f32, chunk.count);
  });
}

}  // namespace finetune::cpu
