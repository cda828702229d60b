// Matrix products through cuBLAS, always accumulated in fp32.
#pragma once

#include <cuda_runtime_api.h>

#include <memory>

#include "backend/operands.hpp"

struct cublasContext;

namespace finetune::cuda {

class Multiplier {
 public:
  // Loads cuBLAS. Products run on `stream`, with `workspace` as their only scratch space.
  Multiplier(cudaStream_t stream, Tensor workspace);

  void matmul(Tensor out, Tensor a, Tensor b, const Product& product);

 private:
  cudaStream_t stream_;
  std::unique_ptr<cublasContext, void (*)(cublasContext*)> handle_;
};

}  // namespace finetune::cuda
