#include "cuda/gemm/cublas.hpp"

#include <cstdio>

#include "cuda/gemm/operands.hpp"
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

cublasHandle_t make_handle() {
  cublasHandle_t handle = nullptr;
  check(cublas().create(&handle), "starting");
  return handle;
}

void destroy_handle(cublasHandle_t handle) { warn_unless_closed(cublas().destroy(handle)); }

}  // namespace

void check(cublasStatus_t status, const char* doing) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  if (status == CUBLAS_STATUS_ALLOC_FAILED) {
    throw DoesNotFit("cuBLAS ran out of memory while {}; see with nvidia-smi what else is using the GPU", doing);
  }
  throw RunError("cuBLAS failed while {}: {}", doing, cublas().describe(status));
}

void warn_unless_closed(cublasStatus_t status) {
  if (status != CUBLAS_STATUS_SUCCESS) {
    std::fprintf(stderr, "warning: cuBLAS failed while closing: %s\n", cublas().describe(status));
  }
}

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

}  // namespace finetune::cuda
