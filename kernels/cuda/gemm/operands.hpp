// What cuBLAS and cuBLASLt share. Both are column-major, and read a row-major matrix as its transpose, so out = a b is
// asked for as out^T = b^T a^T.
#pragma once

#include <cublas_v2.h>

#include "core/contract.hpp"
#include "core/tensor.hpp"

namespace finetune::cuda {

// Throws unless the status is a success.
void check(cublasStatus_t status, const char* doing);
// For destructors.
void warn_unless_closed(cublasStatus_t status);

inline cudaDataType type_of(const Tensor& tensor) {
  if (tensor.dtype == DType::f32) return CUDA_R_32F;
  return tensor.dtype == DType::f16 ? CUDA_R_16F : CUDA_R_16BF;
}

// A single row may have any stride, but cuBLAS insists on one that spans the row.
inline int leading_dimension(const Tensor& tensor) {
  return narrow<int>(tensor.rows == 1 ? tensor.cols : tensor.stride);
}

inline cublasOperation_t operation(bool transpose) { return transpose ? CUBLAS_OP_T : CUBLAS_OP_N; }

}  // namespace finetune::cuda
