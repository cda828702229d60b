#include "cuda/runtime/handles.hpp"

#include <algorithm>
#include <string>

#include "core/error.hpp"
#include "core/wording.hpp"
#include "cuda/runtime/status.hpp"

namespace finetune::cuda {

void Destroy::operator()(cudaStream_t stream) const { warn_unless_ok(cudaStreamDestroy(stream), "closing a stream"); }

void Destroy::operator()(cudaEvent_t event) const { warn_unless_ok(cudaEventDestroy(event), "closing an event"); }

OwnedStream make_stream() {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "making a stream");
  return OwnedStream(stream);
}

OwnedEvent make_event() {
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "making an event");
  return OwnedEvent(event);
}

Allocation make_allocation(int64_t bytes, Place place) {
  const bool pinned = place == Place::pinned_host;
  const std::string doing = "allocating " + format_bytes(bytes) + (pinned ? " of pinned host memory" : " on the GPU");
  // Asked for nothing, CUDA returns null, and a view of that would read as absent.
  const auto size = static_cast<size_t>(std::max<int64_t>(bytes, 1));
  void* memory = nullptr;
  const cudaError_t status = pinned ? cudaHostAlloc(&memory, size, cudaHostAllocDefault) : cudaMalloc(&memory, size);
  if (pinned && (status == cudaErrorMemoryAllocation || status == cudaErrorOperatingSystem)) {
    cudaGetLastError();
    throw DoesNotFit(
        "the system would not pin {} of host RAM; close other programs, raise the container's or WSL's memory limit, "
        "or offload less by setting memory.offload",
        format_bytes(bytes));
  }
  check(status, doing.c_str());
  return {memory, [pinned](void* freed) {
            warn_unless_ok(cudaDeviceSynchronize(), "finishing the queued work");
            warn_unless_ok(pinned ? cudaFreeHost(freed) : cudaFree(freed), "freeing memory");
          }};
}

}  // namespace finetune::cuda
