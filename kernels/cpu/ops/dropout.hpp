// The dropout of a residual branch, for the operations that apply it.
#pragma once

#include "backend/operands.hpp"
#include "cpu/runtime/chunks.hpp"

namespace finetune::cpu {

// Writes scale * dropout(values), plus `residual` if that is present, to a chunk of `out`.
inline void write_dropped(Tensor out, const Chunk& chunk, const float* values, Tensor residual, const Dropout& dropout,
                          float scale) {
  ChunkBuffer buffer;
  if (dropout.probability > 0) {
    const uint64_t key = dropout_key(dropout.key, dropout.slots.row<int32_t>()[chunk.row], 0);
    simd::drop(buffer.data(), values, dropout.probability, key, chunk.first, 1, chunk.count);
    values = buffer.data();
  }
  if (residual) {
    write_chunk(out, chunk, [&](float* sum) { simd::add_scaled(sum, chunk.in(residual), values, scale, chunk.count); });
  } else if (scale != 1) {
    write_chunk(out, chunk, [&](float* scaled) { simd::scale(scaled, values, scale, chunk.count); });
  } else {
    simd::convert(out.at(chunk.row, chunk.first), out.dtype, values, DType::f32, chunk.count);
  }
}

}  // namespace finetune::cpu
