// Copies from ordinary host memory, which the caller may reuse at once. Small copies, such as a step's tokens, pass
// through a ring of pinned slots, so that the host need not wait for the work queued ahead of them. A slot
// takes as many as fit, so the ring lasts for many micro-batches.
#pragma once

#include <array>

#include "cuda/runtime/handles.hpp"

namespace finetune::cuda {

class Uploader {
 public:
  Uploader();
  void upload(cudaStream_t stream, void* out, const void* in, int64_t bytes);

 private:
  static constexpr int64_t kSlots = 32;
  static constexpr int64_t kSlotBytes = 128 * kKiB;

  void start_next_slot(cudaStream_t stream);

  std::array<OwnedEvent, kSlots> emptied_;
  Allocation slots_;
  int64_t slot_ = 0;
  int64_t used_bytes_ = 0;
  cudaStream_t stream_ = nullptr;  // of the slot's copies, which one event must cover
};

}  // namespace finetune::cuda
