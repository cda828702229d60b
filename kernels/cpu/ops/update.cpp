// The optimizer step and the 16-bit copy of its result, in one pass over memory.
#include "cpu/runtime/chunks.hpp"
#include "cpu/runtime/cpu_backend.hpp"
#include "cpu/simd/simd.hpp"

namespace finetune::cpu {
namespace {

static_assert(kChunk % kQuantisationBlock == 0);

void apply(OptimizerKind kind, const UpdateRule& rule, float* weights, const float* gradient,
           const OptimizerState& state, const Chunk& chunk) {
  switch (kind) {
    case OptimizerKind::adamw:
      return simd::adamw(weights, gradient, chunk.of(state.first), chunk.of(state.second), rule, chunk.count);
    case OptimizerKind::adagrad:
      return simd::adagrad(weights, gradient, chunk.of(state.second), rule, chunk.count);
    case OptimizerKind::adamw8bit:
      for (int64_t done = 0; done < chunk.count; done += kQuantisationBlock) {
        const int64_t at = chunk.first + done;
        simd::adamw8bit(weights + done, gradient + done, state.first.row<uint8_t>() + at,
                        state.second.row<uint8_t>() + at, state.scales.row<float>() + at / kQuantisationBlock * 2,
                        rule);
      }
  }
}

}  // namespace

void CpuBackend::update(Tensor master, Tensor working, Tensor gradient, const OptimizerState& state,
                        const OptimizerStep& step) {
  const UpdateRule rule(step);
  for_each_chunk(master, [&](const Chunk& chunk) {
    const ChunkReader gradients(gradient, chunk);
    update_chunk(master, chunk, [&](float* weights) {
      apply(step.kind, rule, weights, gradients.data(), state, chunk);
      if (master.dtype != DType::f32)
        simd::round_by_chance(weights, master.dtype, step.rounding.from(chunk.first), chunk.count);
      if (working) simd::convert(working.at(0, chunk.first), working.dtype, weights, DType::f32, chunk.count);
    });
  });
}

}  // namespace finetune::cpu
