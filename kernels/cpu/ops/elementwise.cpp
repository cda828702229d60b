#include <cstring>

#include "cpu/ops/dropout.hpp"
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
      update_chunk(out, chunk,
                   [&](float* sums) { simd::add_scaled(sums, sums, ChunkReader(in, chunk).data(), 1, chunk.count); });
    } else {
      simd::convert(out.at(chunk.row, chunk.first), out.dtype, in.at(chunk.row, chunk.first), in.dtype, chunk.count);
    }
  });
}

void CpuBackend::copy_rounded(Tensor out, Tensor in, Write write, const Rounding& rounding) {
  for_each_chunk(out, [&](const Chunk& chunk) {
    write_chunk(out, chunk, [&](float* values) {
      if (write == Write::add) {
        simd::add_scaled(values, ChunkReader(out, chunk).data(), chunk.of(in), 1, chunk.count);
      } else {
        std::copy_n(chunk.of(in), chunk.count, values);
      }
      simd::round_by_chance(values, out.dtype, rounding.from(chunk.first), chunk.count);
    });
  });
}

void CpuBackend::scale(Tensor x, Tensor factor) {
  for_each_chunk(x,
                 [&](const Chunk& chunk) { simd::scale(chunk.in(x), chunk.in(x), *factor.row<float>(), chunk.count); });
}

void CpuBackend::dropout(Tensor out, Biased in, Tensor residual, const Dropout& dropout, float scale) {
  for_each_chunk(out, [&](const Chunk& chunk) {
    write_dropped(out, chunk, ChunkReader(in, chunk).data(), residual, dropout, scale);
  });
}

}  // namespace finetune::cpu
