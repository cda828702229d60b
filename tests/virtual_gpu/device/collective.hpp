// One rank's part in a collective: what it says it is doing, and the exchange itself.
#pragma once

#include <nccl.h>

#include <string>

#include "device/peer_group.hpp"

namespace virtual_gpu {

struct Collective {
  enum Kind : uint8_t { kAllReduce, kReduceScatter, kAllGather, kBroadcast };

  Kind kind;
  size_t count;
  ncclDataType_t type;
  ncclRedOp_t reduction = ncclSum;
  int root = 0;

  bool is_valid(int ranks) const;
  size_t part_bytes() const;
  size_t send_bytes(int ranks) const { return part_bytes() * (kind == kReduceScatter ? ranks : 1); }
  size_t receive_bytes(int ranks) const { return part_bytes() * (kind == kAllGather ? ranks : 1); }
  // Has everything on which the ranks must agree.
  std::string describe() const;
};

// Faults when the ranks' calls differ. `send` is null on a broadcast's receivers.
PeerGroup::Meeting exchange(PeerGroup& peers, int rank, int ranks, const Collective& call, const std::byte* send,
                            std::byte* receive);

}  // namespace virtual_gpu
