// The means of one rank: its device, its peers, and its memory on the device and in host RAM.
#pragma once

#include "backend/arena.hpp"
#include "backend/communicator.hpp"

namespace finetune {

// A vector that knows where it is. Only `transfer` and the host can reach one in host RAM.
struct HeldVector : Tensor {
  bool on_host = false;

  HeldVector part(int64_t first, int64_t count) const { return {slice_cols(first, count), on_host}; }
};

struct Rank {
  Backend& device;
  Communicator& peers;
  Arena& arena;
  Arena& host_arena;

  HeldVector take(Use use, DType dtype, int64_t count, bool on_host) const {
    return {(on_host ? host_arena : arena).take(use, dtype, 1, count), on_host};
  }

  // This rank's part of a vector that is cut evenly between all of them.
  Tensor shard_of(Tensor whole) const {
    const int64_t count = whole.cols / peers.size();
    return whole.slice_cols(peers.rank() * count, count);
  }
};

struct ArenaSizes {
  int64_t device = 0;
  int64_t host = 0;
};

}  // namespace finetune
