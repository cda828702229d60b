// GEMMs through cuBLAS, always accumulated in fp32.
#pragma once

#include <cuda_runtime_api.h>

#include <memory>

#include "backend/operands.hpp"

struct cublasContext;

namespace finetune::cuda {

class Cublas {
 public:
  // Loads cuBLAS. GEMMs run on `stream`, with `workspace` as their only scratch space.
  Cublas(cudaStream_t stream, Tensor workspace);

  // out = scale * op(a) op(b) + beta * out. No size is zero.
  void gemm(Tensor out, Tensor a, Tensor b, const GemmArgs& args, float beta);

 private:
  std::unique_ptr<cublasContext, void (*)(cublasContext*)> handle_;
};

}  // namespace finetune::cuda
