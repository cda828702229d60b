// RoPE, a run of one head's pairs at a time.
#include "cpu/runtime/chunks.hpp"
#include "cpu/runtime/cpu_backend.hpp"
#include "cpu/simd/simd.hpp"

namespace finetune::cpu {

void CpuBackend::rope(Tensor x, const Rope& rope) {
  const int64_t half = rope.table.cols / 2;
  const float direction = rope.inverse ? -1 : 1;
  parallel_for(x.rows, x.elements(), [&](int64_t row) {
    const float* cosines = rope.table.row<float>(rope.positions.row<int32_t>()[row]);
    for (int64_t head = 0; head < x.cols; head += 2 * half) {
      for_each_chunk_of_row(row, half, [&](const Chunk& pairs) {
        const Chunk front{row, head + pairs.first, pairs.count};
        const Chunk back{row, head + half + pairs.first, pairs.count};
        update_chunk(x, front, [&](float* first) {
          update_chunk(x, back, [&](float* second) {
            simd::rope(first, second, cosines + pairs.first, cosines + half + pairs.first, direction, pairs.count);
          });
        });
      });
    }
  });
}

}  // namespace finetune::cpu
