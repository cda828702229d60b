// cuBLAS: its handles, and the calls that multiply matrices.
#include <memory>

#include "api/gemm.hpp"
#include "api/runtime.hpp"
#include "common/fault.hpp"

struct cublasContext : virtual_gpu::GemmContext {
  cublasMath_t math_mode = CUBLAS_DEFAULT_MATH;
};

namespace virtual_gpu {
namespace {

template <class Use>
cublasStatus_t with_context(cublasHandle_t handle, Use use) {
  if (handle == nullptr) return CUBLAS_STATUS_NOT_INITIALIZED;
  use(*handle);
  return CUBLAS_STATUS_SUCCESS;
}

}  // namespace

extern "C" {

cublasStatus_t cublasCreate(cublasHandle_t* handle) {
  if (initialization_status() != cudaSuccess) return CUBLAS_STATUS_NOT_INITIALIZED;
  *handle = std::make_unique<cublasContext>().release();
  (*handle)->device = current_device();
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasDestroy(cublasHandle_t handle) {
  return with_context(handle, [](cublasContext& context) { delete &context; });
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) {
  return with_context(handle, [&](cublasContext& context) {
    context.stream = stream;
    context.workspace = {};
  });
}

cublasStatus_t cublasGetStream(cublasHandle_t handle, cudaStream_t* stream) {
  return with_context(handle, [&](const cublasContext& context) { *stream = context.stream; });
}

cublasStatus_t cublasSetWorkspace(cublasHandle_t handle, void* workspace, size_t bytes) {
  if (reinterpret_cast<uintptr_t>(workspace) % 256 != 0) fault("cuBLAS: the workspace is not aligned to 256 bytes");
  return with_context(handle, [&](cublasContext& context) { context.workspace = Range::of(workspace, bytes); });
}

cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t mode) {
  return with_context(handle, [&](cublasContext& context) { context.math_mode = mode; });
}

cublasStatus_t cublasGetMathMode(cublasHandle_t handle, cublasMath_t* mode) {
  return with_context(handle, [&](const cublasContext& context) { *mode = context.math_mode; });
}

cublasStatus_t cublasSetPointerMode(cublasHandle_t handle, cublasPointerMode_t mode) {
  return with_context(handle, [&](cublasContext& context) { context.pointer_mode = mode; });
}

const char* cublasGetStatusName(cublasStatus_t status) {
  if (status == CUBLAS_STATUS_SUCCESS) return "CUBLAS_STATUS_SUCCESS";
  return status == CUBLAS_STATUS_NOT_INITIALIZED ? "CUBLAS_STATUS_NOT_INITIALIZED" : "an unknown cuBLAS status";
}

const char* cublasGetStatusString(cublasStatus_t status) { return cublasGetStatusName(status); }

cublasStatus_t cublasGemmStridedBatchedEx(cublasHandle_t handle, cublasOperation_t a_operation,
                                          cublasOperation_t b_operation, int m, int n, int k, const void* alpha,
                                          const void* a, cudaDataType a_type, int a_leading, long long a_stride,
                                          const void* b, cudaDataType b_type, int b_leading, long long b_stride,
                                          const void* beta, void* c, cudaDataType c_type, int c_leading,
                                          long long c_stride, int batch, cublasComputeType_t compute,
                                          cublasGemmAlgo_t /*algorithm*/) {
  return with_context(handle, [&](const cublasContext& context) {
    run_gemm(context, {"cublasGemmEx",
                       m,
                       n,
                       k,
                       batch,
                       compute,
                       alpha,
                       beta,
                       {"A", a, a_type, a_leading, a_stride, a_operation},
                       {"B", b, b_type, b_leading, b_stride, b_operation},
                       {"C", c, c_type, c_leading, c_stride}});
  });
}

cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t a_operation, cublasOperation_t b_operation, int m,
                            int n, int k, const void* alpha, const void* a, cudaDataType a_type, int a_leading,
                            const void* b, cudaDataType b_type, int b_leading, const void* beta, void* c,
                            cudaDataType c_type, int c_leading, cublasComputeType_t compute,
                            cublasGemmAlgo_t algorithm) {
  return cublasGemmStridedBatchedEx(handle, a_operation, b_operation, m, n, k, alpha, a, a_type, a_leading, 0, b,
                                    b_type, b_leading, 0, beta, c, c_type, c_leading, 0, 1, compute, algorithm);
}

cublasStatus_t cublasSgemm(cublasHandle_t handle, cublasOperation_t a_operation, cublasOperation_t b_operation, int m,
                           int n, int k, const float* alpha, const float* a, int a_leading, const float* b,
                           int b_leading, const float* beta, float* c, int c_leading) {
  return cublasGemmEx(handle, a_operation, b_operation, m, n, k, alpha, a, CUDA_R_32F, a_leading, b, CUDA_R_32F,
                      b_leading, beta, c, CUDA_R_32F, c_leading, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT);
}

}  // extern "C"
}  // namespace virtual_gpu
