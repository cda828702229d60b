#include "cpu/runtime/chunks.hpp"
#include "cpu/runtime/cpu_backend.hpp"
#include "cpu/simd/simd.hpp"

namespace finetune::cpu {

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

void CpuBackend::swiglu(Tensor out, Tensor gate, Tensor up) {
  for_each_chunk(out, [&](const Chunk& chunk) {
    const ChunkReader gates(gate, chunk);
    const ChunkReader ups(up, chunk);
    write_chunk(out, chunk, [&](float* result) { simd::swiglu(result, gates.data(), ups.data(), chunk.count); });
  });
}

void CpuBackend::swiglu_backward(Tensor gate, Tensor up, Tensor out_gradient, Tensor out) {
  for_each_chunk(gate, [&](const Chunk& chunk) {
    const ChunkReader incoming(out_gradient, chunk);
    ChunkBuffer activated;
    update_chunk(gate, chunk, [&](float* gates) {
      update_chunk(up, chunk, [&](float* ups) {
        if (out) simd::swiglu(activated.data(), gates, ups, chunk.count);
        simd::swiglu_backward(gates, ups, incoming.data(), chunk.count);
      });
    });
    if (out) simd::convert(out.at(chunk.row, chunk.first), out.dtype, activated.data(), DType::f32, chunk.count);
  });
}

}  // namespace finetune::cpu
