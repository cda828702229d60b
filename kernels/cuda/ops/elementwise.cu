// Zeroing, copying and dropout. All are bound by memory, so a thread moves its packs and does nothing else. Dense
// tensors that need no arithmetic go to the runtime's own fill and copy.
#include "cuda/ops/bias.cuh"
#include "cuda/ops/dropout.cuh"
#include "cuda/ops/shared.hpp"
#include "cuda/runtime/cuda_backend.hpp"
#include "cuda/runtime/launch.cuh"

namespace finetune::cuda {
namespace {

constexpr int kBytesAtOnce = 16;

Tensor as_bytes(const Tensor& tensor) {
  const int64_t size = size_of(tensor.dtype);
  return {tensor.data, DType::u8, tensor.rows, tensor.cols * size, tensor.stride * size};
}

// An absent `in` reads as zero. The runtime's two-dimensional calls would limit the stride to 2 GiB.
__global__ void move_bytes_kernel(Tensor out, Tensor in) {
  for_each_pack<kBytesAtOnce>(out, [&](int64_t row, int64_t col) {
    Pack<uint8_t, kBytesAtOnce> bytes = {};
    if (in.data != nullptr) bytes = load_as<uint8_t, kBytesAtOnce>(in, row, col);
    store_as(out, row, col, bytes);
  });
}

void move_bytes(cudaStream_t stream, Tensor out, Tensor in) {
  launch<move_bytes_kernel>(stream, pack_grid(as_bytes(out), kBytesAtOnce), as_bytes(out), as_bytes(in));
}

__global__ void convert_kernel(Tensor out, Tensor in, Write write) {
  for_each_pack<4>(out, [&](int64_t row, int64_t col) {
    Floats<4> values = load<4>(in, row, col);
    if (write == Write::add) values = values + load<4>(out, row, col);
    store(out, row, col, values);
  });
}

__global__ void spread_row_kernel(Tensor out, Tensor in, Tensor base) {
  const Floats<4> values = load_fp32(in, 0, own_pack_col<4>());
  for_each_pack<4>(out, [&](int64_t row, int64_t col) {
    store(out, row, col, base.data != nullptr ? values + load<4>(base, row, col) : values);
  });
}

__global__ void scale_kernel(Tensor x, Tensor factor) {
  const float scale = element<float>(factor, 0);
  for_each_pack<4>(x, [&](int64_t row, int64_t col) { store_as(x, row, col, scale * load_fp32(x, row, col)); });
}

__global__ void dropout_kernel(Tensor out, Biased in, Tensor residual, Dropout dropout, float scale) {
  const Floats<4> bias = own_bias<4>(in);
  for_each_pack<4>(out, [&](int64_t row, int64_t col) {
    const DropoutMask mask(dropout, row, 0);
    Floats<4> values = load_fp32(in.values, row, col) + bias;
#pragma unroll
    for (int i = 0; i < 4; ++i) values[i] *= scale * mask[col + i];
    if (residual.data != nullptr) values = values + load_fp32(residual, row, col);
    store(out, row, col, values);
  });
}

}  // namespace

void CudaBackend::zero(Tensor out) {
  if (out.elements() == 0) return;
  if (!out.is_dense()) return move_bytes(stream(), out, {});
  check(cudaMemsetAsync(out.data, 0, out.bytes(), stream()), "zeroing memory");
}

void CudaBackend::copy(Tensor out, Tensor in, Write write) {
  if (out.elements() == 0) return;
  if (out.dtype != in.dtype || write == Write::add) {
    flatten_if_dense(out, in);
    launch<convert_kernel>(stream(), pack_grid(out, 4), out, in, write);
  } else if (!out.is_dense() || !in.is_dense()) {
    move_bytes(stream(), out, in);
  } else if (out.data != in.data) {
    check(cudaMemcpyAsync(out.data, in.data, out.bytes(), cudaMemcpyDeviceToDevice, stream()), "copying on the GPU");
  }
}

void spread_row(cudaStream_t stream, Tensor out, Tensor row, Tensor base) {
  constexpr int kRowsPerThread = 32;
  launch<spread_row_kernel>(stream, pack_grid(out, 4, kRowsPerThread), out, row.flat(), base);
}

void CudaBackend::scale(Tensor x, Tensor factor) { launch<scale_kernel>(stream(), pack_grid(x, 4), x, factor); }

void CudaBackend::dropout(Tensor out, Biased in, Tensor residual, const Dropout& dropout, float scale) {
  launch<dropout_kernel>(stream(), biased_grid(in, 4), out, in, residual, dropout, scale);
}

}  // namespace finetune::cuda
