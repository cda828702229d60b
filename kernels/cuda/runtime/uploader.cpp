#include "cuda/runtime/uploader.hpp"

#include <cstring>

#include "cuda/runtime/status.hpp"

namespace finetune::cuda {
namespace {

constexpr const char* kDoing = "copying to the GPU";
constexpr int64_t kCopyAlignment = 256;

}  // namespace

Uploader::Uploader() : slots_(make_allocation(kSlots * kSlotBytes, Place::pinned_host)) {
  for (OwnedEvent& event : emptied_) event = make_event();
}

void Uploader::start_next_slot(cudaStream_t stream) {
  slot_ = (slot_ + 1) % kSlots;
  used_bytes_ = 0;
  stream_ = stream;
  check(cudaEventSynchronize(emptied_[slot_].get()), kDoing);
}

void Uploader::upload(cudaStream_t stream, void* out, const void* in, int64_t bytes) {
  if (bytes == 0) return;
  if (bytes > kSlotBytes) {
    check(cudaMemcpyAsync(out, in, bytes, cudaMemcpyHostToDevice, stream), kDoing);
    check(cudaStreamSynchronize(stream), kDoing);
    return;
  }
  if (stream != stream_ || used_bytes_ + bytes > kSlotBytes) start_next_slot(stream);
  void* staged = static_cast<std::byte*>(slots_.get()) + slot_ * kSlotBytes + used_bytes_;
  used_bytes_ += round_up(bytes, kCopyAlignment);
  std::memcpy(staged, in, bytes);
  check(cudaMemcpyAsync(out, staged, bytes, cudaMemcpyHostToDevice, stream), kDoing);
  check(cudaEventRecord(emptied_[slot_].get(), stream), kDoing);
}

}  // namespace finetune::cuda
