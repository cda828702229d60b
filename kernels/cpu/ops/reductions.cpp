// Sums whose order of additions depends on the shapes alone.
#include <numeric>

#include "cpu/runtime/chunks.hpp"
#include "cpu/runtime/cpu_backend.hpp"
#include "cpu/simd/simd.hpp"

namespace finetune::cpu {

void CpuBackend::add_column_sums(Tensor sums, Tensor x) {
  for_each_band(x, [&](Chunk chunk) {
    ChunkBuffer band{};
    for (; chunk.row < x.rows; ++chunk.row) {
      simd::add_scaled(band.data(), band.data(), ChunkReader(x, chunk).data(), 1, chunk.count);
    }
    simd::add_scaled(chunk.of(sums), chunk.of(sums), band.data(), 1, chunk.count);
  });
}

void CpuBackend::add_sum(Tensor total, Tensor x, Summand summand) {
  constexpr int64_t kParts = 256;
  const int64_t count = x.elements();
  const int64_t per_part = round_up(ceil_div(count, kParts), 16);
  std::array<double, kParts> parts{};
  parallel_for(kParts, count, [&](int64_t part) {
    const int64_t first = std::min(part * per_part, count);
    for_each_chunk_of_row(0, std::min(per_part, count - first), [&](const Chunk& chunk) {
      const ChunkReader reader(x, {0, first + chunk.first, chunk.count});
      const float* values = reader.data();
      parts[part] +=
          summand == Summand::squares ? simd::dot(values, values, chunk.count) : simd::sum(values, chunk.count);
    });
  });
  float& sum = *total.row<float>();
  sum = static_cast<float>(std::accumulate(parts.begin(), parts.end(), double{sum}));
}

}  // namespace finetune::cpu
