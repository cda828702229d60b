#include "cuda/runtime/status.hpp"

#include <cstdio>
#include <exception>

#include "core/error.hpp"

namespace finetune::cuda {

void check(cudaError_t status, const char* doing) {
  if (status == cudaSuccess) return;
  // The runtime remembers the failure, and the next launch would be blamed for it.
  cudaGetLastError();
  if (status == cudaErrorMemoryAllocation) {
    throw DoesNotFit("CUDA ran out of memory while {}; see with nvidia-smi what else is using the GPU", doing);
  }
  throw RunError("CUDA failed while {}: {} ({})", doing, cudaGetErrorString(status), cudaGetErrorName(status));
}

void warn_unless_ok(cudaError_t status, const char* doing) noexcept {
  // After a device fault every call fails, and the first failure is already on its way to the user.
  if (status == cudaSuccess || status == cudaErrorCudartUnloading || std::uncaught_exceptions() > 0) return;
  std::fprintf(stderr, "warning: CUDA failed while %s: %s\n", doing, cudaGetErrorString(status));
}

}  // namespace finetune::cuda
