#include <cstring>

#include "cpu/runtime/chunks.hpp"
#include "cpu/runtime/cpu_backend.hpp"
#include "cpu/simd/simd.hpp"

namespace finetune::cpu {

void CpuBackend::zero(Tensor out) {
  for_each_chunk(out, [&](const Chunk& chunk) {
    std::memset(out.at(chunk.row, chunk.first), 0, static_cast<size_t>(chunk.count * size_of(out.dtype)));
  });
}

void CpuBackend::copy(Tensor out, Tensor in, Write write) {
  for_each_chunk(out, [&](const Chunk& chunk) {
    if (write == Write::add) {
      simd::add_scaled(chunk.in(out), chunk.in(out), ChunkReader(in, chunk).data(), 1, chunk.count);
    } else {
      convert(out.at(chunk.row, chunk.first), out.dtype, in.at(chunk.row, chunk.first), in.dtype, chunk.count);
    }
  });
}

void CpuBackend::dropout(Tensor out, Biased in, Tensor residual, const Dropout& dropout, float scale) {
  for_each_chunk(out, [&](const Chunk& chunk) {
    const ChunkReader reader(in, chunk);
    ChunkBuffer buffer;
    const float* values = reader.data();
    if (dropout.probability > 0) {
      const uint64_t key = dropout_key(dropout.key, dropout.slots.row<int32_t>()[chunk.row], 0);
      simd::drop(buffer.data(), values, dropout.probability, key, chunk.first, 1, chunk.count);
      values = buffer.data();
    }
    if (residual) {
      write_chunk(out, chunk,
                  [&](float* sum) { simd::add_scaled(sum, chunk.in(residual), values, scale, chunk.count); });
    } else if (scale != 1) {
      write_chunk(out, chunk, [&](float* scaled) { simd::scale(scaled, values, scale, chunk.count); });
    } else {
      convert(out.at(chunk.row, chunk.first), out.dtype, values, DType::f32, chunk.count);
    }
  });
}

}  // namespace finetune::cpu
