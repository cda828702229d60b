// Device buffers that groups take turns in, so that one group travels while the device computes with another.
#pragma once

#include "model/parameter_layout.hpp"
#include "model/store/rank.hpp"

namespace finetune {

class BufferRing {
 public:
  struct Buffer {
    void* memory = nullptr;
    GroupId group = kNoGroup;  // whose values it holds, or will once it is filled
    std::unique_ptr<Event> filled;
    std::unique_ptr<Event> free;
  };

  // Takes no memory if `bytes` is 0.
  BufferRing(const Rank& rank, int count, int64_t bytes) {
    for (int i = 0; i < count && bytes > 0; ++i) {
      buffers_.push_back({rank.arena.take(Use::staging, DType::u8, 1, bytes).data, kNoGroup, rank.device.create_event(),
                          rank.device.create_event()});
    }
  }

  size_t size() const { return buffers_.size(); }

  Buffer* find(GroupId group) {
    for (Buffer& buffer : buffers_) {
      if (buffer.group == group) return &buffer;
    }
    return nullptr;
  }

  // The buffer that holds `group`, or else the one whose turn it is. Either way, it is now the last to be taken again.
  Buffer& take(GroupId group) {
    const Buffer* held = group == kNoGroup ? nullptr : find(group);
    newest_ = held != nullptr ? static_cast<size_t>(held - buffers_.data()) : (newest_ + 1) % buffers_.size();
    return buffers_[newest_];
  }

  void forget_all() {
    for (Buffer& buffer : buffers_) buffer.group = kNoGroup;
  }

 private:
  std::vector<Buffer> buffers_;
  size_t newest_ = 0;
};

}  // namespace finetune
