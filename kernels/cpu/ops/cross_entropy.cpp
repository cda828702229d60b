// The loss and its gradient, a row at a time while the row is in the cache.
#include <cmath>

#include "cpu/runtime/chunks.hpp"
#include "cpu/runtime/cpu_backend.hpp"
#include "cpu/simd/simd.hpp"

namespace finetune::cpu {

void CpuBackend::cross_entropy(Tensor losses, Tensor gradient, Tensor logits, Tensor targets, int64_t vocab_size,
                               const RowWeights& weights) {
  parallel_for(logits.rows, logits.elements(), [&](int64_t row) {
    const int64_t target = targets.row<int32_t>()[row];
    const float largest = simd::max(logits.row<float>(row), vocab_size);
    double sum = 0;
    for_each_chunk_of_row(row, vocab_size, [&](const Chunk& chunk) {
      ChunkBuffer unused;
      sum += simd::exp_shifted(unused.data(), chunk.in(logits), largest, chunk.count);
    });
    losses.row<float>()[row] = static_cast<float>(std::log(sum) + (largest - logits.row<float>(row)[target]));
    if (!gradient) return;

    const float scale = weights.each ? weights.scale * weights.each.row<float>()[row] : weights.scale;
    for_each_chunk_of_row(row, logits.cols, [&](const Chunk& chunk) {
      write_chunk(gradient, chunk, [&](float* out) {
        const int64_t real = std::clamp<int64_t>(vocab_size - chunk.first, 0, chunk.count);
        simd::exp_shifted(out, chunk.in(logits), largest, real);
        simd::scale(out, out, static_cast<float>(scale / sum), real);
        std::fill(out + real, out + chunk.count, 0.0F);
        if (target >= chunk.first && target < chunk.first + real) out[target - chunk.first] -= scale;
      });
    });
  });
}

}  // namespace finetune::cpu
