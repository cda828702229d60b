// NF4 to floats. A table gives both levels of a byte in one look-up.
#include <cstring>

#include "backend/nf4.hpp"
#include "cpu/runtime/chunks.hpp"
#include "cpu/runtime/cpu_backend.hpp"
#include "cpu/simd/simd.hpp"

namespace finetune::cpu {
namespace {

static_assert(kChunk % kNf4Block == 0);

constexpr auto kLevelsOfByte = [] {
  std::array<std::array<float, 2>, 256> levels{};
  for (size_t byte = 0; byte < levels.size(); ++byte) levels[byte] = {kNf4Levels[byte >> 4], kNf4Levels[byte & 15]};
  return levels;
}();

}  // namespace

void CpuBackend::dequantise(Tensor out, Tensor codes, Tensor scales) {
  for_each_chunk(out, [&](const Chunk& chunk) {
    const uint8_t* bytes = codes.row<uint8_t>() + chunk.first / 2;
    write_chunk(out, chunk, [&](float* values) {
      for (int64_t i = 0; i < chunk.count / 2; ++i) {
        std::memcpy(values + 2 * i, kLevelsOfByte[bytes[i]].data(), 2 * sizeof(float));
      }
      for (int64_t at = 0; at < chunk.count; at += kNf4Block) {
        simd::scale(values + at, values + at, scales.row<float>()[(chunk.first + at) / kNf4Block], kNf4Block);
      }
    });
  });
}

}  // namespace finetune::cpu
