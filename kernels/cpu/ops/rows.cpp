#include "cpu/runtime/chunks.hpp"
#include "cpu/runtime/cpu_backend.hpp"
#include "cpu/simd/simd.hpp"

namespace finetune::cpu {
namespace {

// The same columns in the table's row for this token; no columns if that row is not in the table.
Chunk chosen(const Chunk& token, const Tensor& table, const RowIndex& choice) {
  const int64_t row = choice.indices.row<int32_t>()[token.row] - choice.first_row;
  return {row, token.first, row >= 0 && row < table.rows ? token.count : 0};
}

}  // namespace

void CpuBackend::gather_rows(Tensor out, Tensor table, const RowIndex& choice, Write write) {
  for_each_chunk(out, [&](const Chunk& token) {
    const Chunk source = chosen(token, table, choice);
    if (source.count == 0) return;
    const ChunkReader values(table, source);
    if (write == Write::add) {
      simd::add_scaled(token.in(out), token.in(out), values.data(), choice.scale, token.count);
    } else {
      simd::scale(token.in(out), values.data(), choice.scale, token.count);
    }
  });
}

void CpuBackend::put_rows(Tensor table, Tensor rows, Tensor indices) {
  for (int64_t row = 0; row < rows.rows; ++row)
    convert(table.at(indices.row<int32_t>()[row]), table.dtype, rows.at(row), rows.dtype, rows.cols);
}

// Threads take different columns, so tokens that share a row never collide.
void CpuBackend::scatter_add_rows(Tensor table, Tensor rows, const RowIndex& choice) {
  for_each_band(rows, [&](Chunk token) {
    for (; token.row < rows.rows; ++token.row) {
      const Chunk target = chosen(token, table, choice);
      if (target.count > 0)
        simd::add_scaled(target.in(table), target.in(table), token.in(rows), choice.scale, token.count);
    }
  });
}

}  // namespace finetune::cpu
