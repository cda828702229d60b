#include "cpu/runtime/tiles.hpp"

#include <omp.h>
#include <oneapi/dnnl/dnnl.h>

#include <algorithm>
#include <exception>

#include "core/error.hpp"
#include "cpu/simd/simd.hpp"

namespace finetune::cpu {

void gemm(Tensor out, Tensor a, Tensor b, const GemmArgs& args) {
  const int64_t depth = args.transpose_a ? a.rows : a.cols;
  const dnnl_status_t status = dnnl_sgemm(
      args.transpose_a ? 'T' : 'N', args.transpose_b ? 'T' : 'N', out.rows, out.cols, depth, args.scale, a.row<float>(),
      a.stride, b.row<float>(), b.stride, args.write == Write::add ? 1.0F : 0.0F, out.row<float>(), out.stride);
  if (status == dnnl_out_of_memory) throw DoesNotFit("oneDNN ran out of memory; close other programs and run again");
  expect(status == dnnl_success, "oneDNN accepts the product");
}

void copy_tile(Tensor out, Tensor in) {
  for (int64_t row = 0; row < in.rows; ++row) simd::convert(out.at(row), out.dtype, in.at(row), in.dtype, in.cols);
}

Tensor Tiles::take(int64_t rows, int64_t cols) {
  const int64_t floats = round_up(rows * cols, 16);
  expect(floats <= left_, "a task's tiles fit its thread's workspace");
  const Tensor tile = Tensor::dense(next_, DType::f32, rows, cols);
  next_ += floats;
  left_ -= floats;
  return tile;
}

Tensor Tiles::take_zeroed(int64_t rows, int64_t cols) {
  const Tensor tile = take(rows, cols);
  std::fill_n(tile.row<float>(), tile.elements(), 0.0F);
  return tile;
}

Tensor Tiles::widen(Tensor in) {
  if (in.dtype == DType::f32) return in;
  const Tensor tile = take(in.rows, in.cols);
  copy_tile(tile, in);
  return tile;
}

void for_each_task(int64_t count, void* workspace, const std::function<void(int64_t, Tiles)>& task) {
  std::exception_ptr failure;
#pragma omp parallel for schedule(dynamic)
  for (int64_t index = 0; index < count; ++index) {
    try {
      task(index, Tiles::of_thread(workspace, omp_get_thread_num()));
    } catch (...) {
#pragma omp critical
      failure = std::current_exception();
    }
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace finetune::cpu
