#include "api/gemm.hpp"

#include <algorithm>

#include "api/runtime.hpp"
#include "common/fault.hpp"
#include "common/float16.hpp"
#include "device/host_gemm.hpp"

namespace virtual_gpu {
namespace {

Element element_of(const MatrixArgument& matrix) {
  if (matrix.type == CUDA_R_32F) return Element::kFloat;
  if (matrix.type == CUDA_R_16F) return Element::kHalf;
  if (matrix.type == CUDA_R_16BF) return Element::kBFloat;
  fault("cuBLAS: data type %d of %s is not supported", matrix.type, matrix.name);
}

bool computes_in_half(cublasComputeType_t compute) {
  return compute == CUBLAS_COMPUTE_16F || compute == CUBLAS_COMPUTE_16F_PEDANTIC;
}

void check_types(cublasComputeType_t compute, Element a, Element b, Element c) {
  bool listed = false;
  if (computes_in_half(compute)) {
    listed = a == Element::kHalf && c == Element::kHalf;
  } else if (compute == CUBLAS_COMPUTE_32F || compute == CUBLAS_COMPUTE_32F_PEDANTIC) {
    listed = c == a || c == Element::kFloat;
  } else if (compute == CUBLAS_COMPUTE_32F_FAST_TF32 || compute == CUBLAS_COMPUTE_32F_FAST_16F ||
             compute == CUBLAS_COMPUTE_32F_FAST_16BF) {
    listed = a == Element::kFloat && c == Element::kFloat;
  }
  if (!listed || a != b)
    fault("cuBLAS: the manual lists no product with these data types and compute type %d", compute);
}

// Checks one matrix of each product in the batch, whose shape after `operation` is rows by columns.
std::vector<HostMatrix> resolve(Machine& machine, int device, const MatrixArgument& argument, int rows, int columns,
                                int batch, RangeSet& touched) {
  const bool transposed = argument.operation != CUBLAS_OP_N;
  if (transposed) std::swap(rows, columns);
  const Element element = element_of(argument);
  const size_t size = size_of(element);
  if (argument.leading < std::max(1, rows)) {
    fault("cuBLAS: the leading dimension of %s is %d, but it has %d rows", argument.name, argument.leading, rows);
  }
  if (reinterpret_cast<uintptr_t>(argument.pointer) % size != 0) fault("cuBLAS: %s is misaligned", argument.name);
  const size_t pitch = argument.leading * size;
  const size_t extent = rows == 0 || columns == 0 ? 0 : (columns - 1) * pitch + rows * size;
  const std::string what = format("cuBLAS matrix %s, stored as %d by %d", argument.name, rows, columns);
  std::vector<HostMatrix> matrices;
  for (int64_t i = 0; i < batch; ++i) {
    const char* start = static_cast<const char*>(argument.pointer) + i * argument.stride * static_cast<int64_t>(size);
    matrices.push_back(
        {machine.reach(what, start, extent, device), element, rows, columns, argument.leading, transposed});
    if (settings().tracks_footprints()) touched.add_rows(start, rows * size, pitch, columns);
  }
  touched.normalize();
  return matrices;
}

float read_scalar(Machine& machine, const GemmContext& context, const void* scalar, bool is_half, RangeSet& reads) {
  if (context.pointer_mode == CUBLAS_POINTER_MODE_DEVICE) {
    reads.add(Range::of(scalar, is_half ? 2 : 4));
    scalar = machine.reach("cuBLAS's alpha or beta", scalar, is_half ? 2 : 4, context.device);
  } else if (scalar == nullptr || Memory::is_device_address(scalar)) {
    fault("cuBLAS: alpha and beta must be in host memory in this pointer mode");
  }
  return is_half ? Half::widen(*static_cast<const uint16_t*>(scalar)) : *static_cast<const float*>(scalar);
}

}  // namespace

void run_gemm(const GemmContext& context, const Gemm& gemm) {
  const auto [m, n, k, batch] = std::tuple(gemm.m, gemm.n, gemm.k, gemm.batch);
  const std::string name = format("a cuBLAS product with m=%d, n=%d, k=%d", m, n, k);
  if (std::min({m, n, k, batch}) < 0) fault("cuBLAS: a negative size in %s", name.c_str());
  const int device = context.device;
  if (device != current_device()) fault("wrong device: a cuBLAS handle of device %d is used on another", device);
  check_types(gemm.compute, element_of(gemm.left), element_of(gemm.right), element_of(gemm.result));

  MachineLock machine;
  Stream& stream = stream_on(*machine, context.stream, device, name);
  Footprint footprint;
  const float scale = read_scalar(*machine, context, gemm.alpha, computes_in_half(gemm.compute), footprint.reads);
  const float kept = read_scalar(*machine, context, gemm.beta, computes_in_half(gemm.compute), footprint.reads);
  const auto lefts = resolve(*machine, device, gemm.left, m, k, batch, footprint.reads);
  const auto rights = resolve(*machine, device, gemm.right, k, n, batch, footprint.reads);
  const auto products = resolve(*machine, device, gemm.result, m, n, batch, footprint.writes);
  const RangeSet results = footprint.writes;
  const auto addends = gemm.addend ? resolve(*machine, device, *gemm.addend, m, n, batch, footprint.reads) : products;
  std::optional<HostMatrix> bias;
  if (gemm.bias != nullptr)
    bias = resolve(*machine, device, {"bias", gemm.bias, gemm.result.type, m}, m, 1, 1, footprint.reads).front();
  const size_t workspace_bytes = context.workspace.end - context.workspace.begin;
  machine->reach("cuBLAS's workspace", reinterpret_cast<void*>(context.workspace.begin), workspace_bytes, device);
  footprint.writes.add(context.workspace);
  footprint.writes.normalize();
  if (footprint.writes.first_common_byte(footprint.reads))
    fault("cuBLAS: an output overlaps an input in %s", name.c_str());
  machine->timeline.submit(stream, name, std::move(footprint));
  ++machine->gemms;
  if (!settings().execute || m == 0 || n == 0) return;
  for (int i = 0; i < batch; ++i) host_gemm(scale, lefts[i], rights[i], kept, addends[i], bias, products[i]);
  machine->spoil_if_wrong(gemm.function, results, device);
}

}  // namespace virtual_gpu
