// cuBLAS is column-major, and reads a row-major matrix as its transpose, so out = a b is asked for as out^T = b^T a^T.
// A bias is spread over `out` first and the product added to it: cuBLASLt's epilogues would save that pass, but cannot
// be counted on before Ampere.
#include "cuda/gemm/cublas.hpp"

#include <cublas_v2.h>

#include <cstdio>

#include "cuda/ops/shared.hpp"
#include "cuda/runtime/cuda_backend.hpp"
#include "cuda/runtime/shared_library.hpp"

namespace finetune::cuda {
namespace {

// The header overloads this name, so its type is spelled out.
using GemmEx = cublasStatus_t(cublasHandle_t, cublasOperation_t, cublasOperation_t, int, int, int, const void*,
                              const void*, cudaDataType, int, const void*, cudaDataType, int, const void*, void*,
                              cudaDataType, int, cublasComputeType_t, cublasGemmAlgo_t);

struct CublasApi {
  SharedLibrary library{fmt::format("libcublas.so.{}", CUBLAS_VER_MAJOR),
                        "install the CUDA toolkit's cuBLAS or add its folder to LD_LIBRARY_PATH"};
  decltype(&cublasCreate_v2) create = library.find<decltype(cublasCreate_v2)>("cublasCreate_v2");
  decltype(&cublasDestroy_v2) destroy = library.find<decltype(cublasDestroy_v2)>("cublasDestroy_v2");
  decltype(&cublasSetStream_v2) set_stream = library.find<decltype(cublasSetStream_v2)>("cublasSetStream_v2");
  decltype(&cublasSetWorkspace_v2) set_workspace =
      library.find<decltype(cublasSetWorkspace_v2)>("cublasSetWorkspace_v2");
  decltype(&cublasSetMathMode) set_math_mode = library.find<decltype(cublasSetMathMode)>("cublasSetMathMode");
  decltype(&cublasGetStatusString) describe = library.find<decltype(cublasGetStatusString)>("cublasGetStatusString");
  GemmEx* gemm = library.find<GemmEx>("cublasGemmEx");
};

const CublasApi& cublas() {
  static const CublasApi loaded;
  return loaded;
}

void check(cublasStatus_t status, const char* doing) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  if (status == CUBLAS_STATUS_ALLOC_FAILED) {
    throw DoesNotFit("cuBLAS ran out of memory while {}; see with nvidia-smi what else is using the GPU", doing);
  }
  throw RunError("cuBLAS failed while {}: {}", doing, cublas().describe(status));
}

cublasHandle_t make_handle() {
  cublasHandle_t handle = nullptr;
  check(cublas().create(&handle), "starting");
  return handle;
}

void destroy_handle(cublasHandle_t handle) {
  const cublasStatus_t status = cublas().destroy(handle);
  if (status != CUBLAS_STATUS_SUCCESS) {
    std::fprintf(stderr, "warning: cuBLAS failed while closing: %s\n", cublas().describe(status));
  }
}

cudaDataType type_of(const Tensor& tensor) {
  if (tensor.dtype == DType::f32) return CUDA_R_32F;
  return tensor.dtype == DType::f16 ? CUDA_R_16F : CUDA_R_16BF;
}

// A single row may have any stride, but cuBLAS insists on one that spans the row.
int leading_dimension(const Tensor& tensor) { return narrow<int>(tensor.rows == 1 ? tensor.cols : tensor.stride); }

cublasOperation_t operation(bool transpose) { return transpose ? CUBLAS_OP_T : CUBLAS_OP_N; }

}  // namespace

Cublas::Cublas(cudaStream_t stream, Tensor workspace) : handle_(make_handle(), destroy_handle) {
  // In this order, because setting the stream forgets the workspace.
  check(cublas().set_stream(handle_.get(), stream), "choosing its stream");
  check(cublas().set_workspace(handle_.get(), workspace.data, workspace.bytes()), "taking its workspace");
  check(cublas().set_math_mode(handle_.get(), CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION), "choosing fp32 sums");
}

void Cublas::gemm(Tensor out, Tensor a, Tensor b, const GemmArgs& args, float beta) {
  const int64_t depth = args.transpose_a ? a.rows : a.cols;
  // alpha and beta follow the compute type, whatever the operands are.
  const float alpha = args.scale;
  check(cublas().gemm(handle_.get(), operation(args.transpose_b), operation(args.transpose_a), narrow<int>(out.cols),
                      narrow<int>(out.rows), narrow<int>(depth), &alpha, b.data, type_of(b), leading_dimension(b),
                      a.data, type_of(a), leading_dimension(a), &beta, out.data, type_of(out), leading_dimension(out),
                      CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT),
        "multiplying matrices");
}

void CudaBackend::matmul(Tensor out, Tensor a, Tensor b, const GemmArgs& args) {
  expect(selected_ == Stream::compute, "only the compute stream runs GEMMs");
  const int64_t depth = args.transpose_a ? a.rows : a.cols;
  expect(out.rows == (args.transpose_a ? a.cols : a.rows) && out.cols == (args.transpose_b ? b.rows : b.cols) &&
             depth == (args.transpose_b ? b.cols : b.rows),
         "the shapes of a GEMM agree");
  expect(a.dtype == b.dtype && (out.dtype == a.dtype || out.dtype == DType::f32), "the dtypes of a GEMM agree");
  if (out.elements() == 0) return;

  if (args.bias) spread_row(stream(), out, args.bias, args.write);
  const bool adds = args.bias || args.write == Write::add;
  if (depth == 0) {
    if (!adds) zero(out);
    return;
  }
  cublas_.gemm(out, a, b, args, adds ? 1 : 0);
}

}  // namespace finetune::cuda
