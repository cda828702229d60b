// Owners of the CUDA runtime's streams, events and memory.
#pragma once

#include <cuda_runtime_api.h>

#include <memory>

#include "backend/backend.hpp"

namespace finetune::cuda {

struct Destroy {
  void operator()(cudaStream_t stream) const;
  void operator()(cudaEvent_t event) const;
};

using OwnedStream = std::unique_ptr<CUstream_st, Destroy>;
using OwnedEvent = std::unique_ptr<CUevent_st, Destroy>;

OwnedStream make_stream();
OwnedEvent make_event();
Allocation make_allocation(int64_t bytes, Place place);

}  // namespace finetune::cuda
