// Collectives through NCCL, which is loaded on the first call.
#pragma once

#include "backend/cuda_module.hpp"
#include "cuda/runtime/cuda_backend.hpp"

namespace finetune::cuda {

CommunicatorId new_nccl_id();
// Returns once every rank has called it.
std::unique_ptr<Communicator> connect_nccl(CudaBackend& device, const CommunicatorId& id, int rank, int size);

}  // namespace finetune::cuda
