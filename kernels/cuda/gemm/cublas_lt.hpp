// GEMMs with an epilogue, through cuBLASLt. Which of them it has depends on the card, its version and the shape.
#pragma once

#include <cuda_runtime_api.h>

#include <functional>
#include <memory>

#include "backend/operands.hpp"

struct cublasLtContext;

namespace finetune::cuda {

class CublasLt {
 public:
  // Loads cuBLASLt. GEMMs run on `stream`, with `workspace` as their only scratch space.
  CublasLt(cudaStream_t stream, Tensor workspace);

  // If its heuristic offers an algorithm, calls `prepare`, runs the GEMM and returns true. It replaces `out`, the bias
  // is typed like that, and no size is zero.
  bool gemm(Tensor out, Tensor a, Tensor b, const GemmArgs& args, const std::function<void()>& prepare);

 private:
  std::unique_ptr<cublasLtContext, void (*)(cublasLtContext*)> handle_;
  cudaStream_t stream_;
  Tensor workspace_;
};

}  // namespace finetune::cuda
