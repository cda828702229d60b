// Turns the CUDA runtime's statuses into exceptions. It leaves fmt out, so that kernel files compile quickly.
#pragma once

#include <cuda_runtime_api.h>

namespace finetune::cuda {

// Throws DoesNotFit when memory ran out and RunError otherwise. `doing` completes "CUDA failed while ...".
void check(cudaError_t status, const char* doing);

// For destructors, which cannot throw.
void warn_unless_ok(cudaError_t status, const char* doing) noexcept;

}  // namespace finetune::cuda
