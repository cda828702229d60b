// The loss and its gradient, a row at a time while the row is in the cache.
#include <cmath>
#include <limits>

#include "cpu/runtime/chunks.hpp"
#include "cpu/runtime/cpu_backend.hpp"
#include "cpu/simd/simd.hpp"

namespace finetune::cpu {
namespace {

// A chunk of logits as the softmax sees them.
class CappedLogits {
 public:
  CappedLogits(const Tensor& logits, const Chunk& chunk, float cap) : raw_(logits, chunk), is_capped_(cap > 0) {
    if (is_capped_) simd::soft_cap(capped_.data(), nullptr, raw_.data(), cap, chunk.count);
  }
  const float* data() const { return is_capped_ ? capped_.data() : raw_.data(); }

 private:
  ChunkReader raw_;
  bool is_capped_;
  ChunkBuffer capped_;
};

}  // namespace

void CpuBackend::cross_entropy(Tensor losses, Tensor logits, Tensor targets, LogitColumns vocabulary,
                               const std::optional<RowWeights>& weights) {
  const float cap = vocabulary.softcap;
  parallel_for(logits.rows, logits.elements(), [&](int64_t row) {
    const int64_t target = targets.row<int32_t>()[row];
    float largest = -std::numeric_limits<float>::infinity();
    for_each_chunk_of_row(row, vocabulary.size, [&](const Chunk& chunk) {
      largest = std::max(largest, simd::max(ChunkReader(logits, chunk).data(), chunk.count));
    });
    if (cap > 0) simd::soft_cap(&largest, nullptr, &largest, cap, 1);
    double sum = 0;
    for_each_chunk_of_row(row, vocabulary.size, [&](const Chunk& chunk) {
      ChunkBuffer unused;
      sum += simd::exp_shifted(unused.data(), CappedLogits(logits, chunk, cap).data(), largest, chunk.count);
    });
    const float target_logit = *CappedLogits(logits, {row, target, 1}, cap).data();
    losses.row<float>()[row] = static_cast<float>(std::log(sum) + (largest - target_logit));
    if (!weights) return;

    const float scale = weights->each ? weights->scale * weights->each.row<float>()[row] : weights->scale;
    for_each_chunk_of_row(row, logits.cols, [&](const Chunk& chunk) {
      update_chunk(logits, chunk, [&](float* values) {
        const int64_t real = std::clamp<int64_t>(vocabulary.size - chunk.first, 0, chunk.count);
        ChunkBuffer slopes;
        if (cap > 0) simd::soft_cap(values, slopes.data(), values, cap, real);
        simd::exp_shifted(values, values, largest, real);
        simd::scale(values, values, static_cast<float>(scale / sum), real);
        std::fill(values + real, values + chunk.count, 0.0F);
        if (target >= chunk.first && target < chunk.first + real) values[target - chunk.first] -= scale;
        if (cap > 0) simd::multiply(values, values, slopes.data(), real);
      });
    });
  });
}

}  // namespace finetune::cpu
