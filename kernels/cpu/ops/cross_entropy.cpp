// The loss and its gradient, a row at a time while the row is in the cache.
#include <cmath>
#include <limits>

#include "cpu/runtime/chunks.hpp"
#include "cpu/runtime/cpu_backend.hpp"
#include "cpu/simd/simd.hpp"

namespace finetune::cpu {

void CpuBackend::cross_entropy(Tensor losses, Tensor logits, Tensor targets, int64_t vocab_size,
                               const std::optional<RowWeights>& weights) {
  parallel_for(logits.rows, logits.elements(), [&](int64_t row) {
    const int64_t target = targets.row<int32_t>()[row];
    float largest = -std::numeric_limits<float>::infinity();
    for_each_chunk_of_row(row, vocab_size, [&](const Chunk& chunk) {
      largest = std::max(largest, simd::max(ChunkReader(logits, chunk).data(), chunk.count));
    });
    double sum = 0;
    for_each_chunk_of_row(row, vocab_size, [&](const Chunk& chunk) {
      ChunkBuffer unused;
      sum += simd::exp_shifted(unused.data(), ChunkReader(logits, chunk).data(), largest, chunk.count);
    });
    const float target_logit = *ChunkReader(logits, {row, target, 1}).data();
    losses.row<float>()[row] = static_cast<float>(std::log(sum) + (largest - target_logit));
    if (!weights) return;

    const float scale = weights->each ? weights->scale * weights->each.row<float>()[row] : weights->scale;
    for_each_chunk_of_row(row, logits.cols, [&](const Chunk& chunk) {
      update_chunk(logits, chunk, [&](float* values) {
        const int64_t real = std::clamp<int64_t>(vocab_size - chunk.first, 0, chunk.count);
        simd::exp_shifted(values, values, largest, real);
        simd::scale(values, values, static_cast<float>(scale / sum), real);
        std::fill(values + real, values + chunk.count, 0.0F);
        if (target >= chunk.first && target < chunk.first + real) values[target - chunk.first] -= scale;
      });
    });
  });
}

}  // namespace finetune::cpu
