// The optimizer step and the 16-bit copy of its result, in one pass over memory.
#include "cpu/runtime/chunks.hpp"
#include "cpu/runtime/cpu_backend.hpp"
#include "cpu/simd/simd.hpp"

namespace finetune::cpu {

static_assert(kChunk % kQuantisationBlock == 0);

void CpuBackend::update(Tensor master, Tensor working, Tensor gradient, const OptimizerState& state,
                        const OptimizerStep& step) {
  const UpdateRule rule(step);
  for_each_chunk(master, [&](const Chunk& chunk) {
    switch (step.kind) {
      case OptimizerKind::adamw:
        simd::adamw(chunk.of(master), chunk.of(gradient), chunk.of(state.first), chunk.of(state.second), rule,
                    chunk.count);
        break;
      case OptimizerKind::adagrad:
        simd::adagrad(chunk.of(master), chunk.of(gradient), chunk.of(state.second), rule, chunk.count);
        break;
      case OptimizerKind::adamw8bit:
        for (int64_t at = chunk.first; at < chunk.first + chunk.count; at += kQuantisationBlock) {
          simd::adamw8bit(master.row<float>() + at, gradient.row<float>() + at, state.first.row<uint8_t>() + at,
                          state.second.row<uint8_t>() + at, state.scales.row<float>() + at / kQuantisationBlock * 2,
                          rule);
        }
        break;
    }
    if (working) convert(working.at(0, chunk.first), working.dtype, chunk.of(master), DType::f32, chunk.count);
  });
}

}  // namespace finetune::cpu
