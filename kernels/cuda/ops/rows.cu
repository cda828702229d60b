// Embedding look-up and its gradient. Several tokens may add to one row of the table, and atomics would add them in
// any order. So the tokens come sorted by row, and the threads of the first in each run add the whole run.
#include "cuda/runtime/cuda_backend.hpp"
#include "cuda/runtime/launch.cuh"
#include "cuda/runtime/pack.cuh"

namespace finetune::cuda {
namespace {

__device__ int64_t chosen_row(const RowIndex& choice, int64_t token) {
  return element<int32_t>(choice.indices, token) - choice.first_row;
}

__global__ void gather_kernel(Tensor out, Tensor table, RowIndex choice, Write write) {
  for_each_pack<4>(out, [&](int64_t token, int64_t col) {
    const int64_t row = chosen_row(choice, token);
    if (row < 0 || row >= table.rows) return;
    Floats<4> values = choice.scale * load<4>(table, row, col);
    if (write == Write::add) values = values + load_fp32(out, token, col);
    store_as(out, token, col, values);
  });
}

// A thread takes a pack from each half of a row, which halves the reads of indices. `front` is the first half.
__global__ void scatter_add_kernel(Tensor table, Tensor rows, Tensor front, RowIndex choice) {
  const auto token_at = [&](int64_t rank) { return element<int32_t>(choice.order, rank); };
  for_each_pack<4>(front, [&](int64_t rank, int64_t col) {
    const int64_t row = chosen_row(choice, token_at(rank));
    if (row < 0 || row >= table.rows || (rank > 0 && chosen_row(choice, token_at(rank - 1)) == row)) return;
    const int64_t back_col = col + front.cols;
    Floats<4> sum = load_fp32(table, row, col);
    Floats<4> back_sum = load_fp32(table, row, back_col);
    do {
      sum = sum + choice.scale * load_fp32(rows, token_at(rank), col);
      back_sum = back_sum + choice.scale * load_fp32(rows, token_at(rank), back_col);
    } while (++rank < rows.rows && chosen_row(choice, token_at(rank)) == row);
    store_as(table, row, col, sum);
    store_as(table, row, back_col, back_sum);
  });
}

__global__ void put_rows_kernel(Tensor table, Tensor rows, Tensor indices) {
  for_each_pack<4>(rows, [&](int64_t row, int64_t col) {
    store(table, element<int32_t>(indices, row), col, load<4>(rows, row, col));
  });
}

}  // namespace

void CudaBackend::put_rows(Tensor table, Tensor rows, Tensor indices) {
  launch<put_rows_kernel>(stream(), pack_grid(rows, 4), table, rows, indices);
}

void CudaBackend::gather_rows(Tensor out, Tensor table, const RowIndex& choice, Write write) {
  launch<gather_kernel>(stream(), pack_grid(out, 4), out, table, choice, write);
}

void CudaBackend::scatter_add_rows(Tensor table, Tensor rows, const RowIndex& choice) {
  constexpr int64_t kFloatsInLine = 32;
  const Tensor front = rows.slice_cols(0, std::min(rows.cols, round_up(ceil_div(rows.cols, 2), kFloatsInLine)));
  launch<scatter_add_kernel>(stream(), pack_grid(front, 4), table, rows, front, choice);
}

}  // namespace finetune::cuda
