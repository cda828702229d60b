// A GEMM as both cuBLAS and cuBLASLt describe it. An argument that the manual forbids is a fault.
#pragma once

#include <cublas_v2.h>

#include <optional>

#include "device/footprint.hpp"

namespace virtual_gpu {

struct MatrixArgument {
  const char* name;
  const void* pointer;
  cudaDataType type;
  int leading;
  int64_t stride = 0;
  cublasOperation_t operation = CUBLAS_OP_N;
};

struct GemmContext {
  int device = 0;
  cudaStream_t stream = nullptr;
  cublasPointerMode_t pointer_mode = CUBLAS_POINTER_MODE_HOST;
  Range workspace;
};

// result = alpha left right + beta addend + bias
struct Gemm {
  const char* function;  // as --wrong names it
  int m, n, k, batch;
  cublasComputeType_t compute;
  const void* alpha;
  const void* beta;
  MatrixArgument left, right, result;
  std::optional<MatrixArgument> addend = {};  // unless it is the result
  const void* bias = nullptr;                 // m elements, typed like the result
};

void run_gemm(const GemmContext& context, const Gemm& gemm);

}  // namespace virtual_gpu
