// What --counters adds up for a kernel. A request is one memory instruction of one warp.
#pragma once

#include "ptx/warp.hpp"

namespace virtual_gpu::ptx {

struct Counters {
  // Each lane's `bytes` start at its address. A byte or a sector that several lanes want counts once.
  void add_global_request(const Lanes<uint64_t>& addresses, const Lanes<uint32_t>& bytes, Mask active);
  void add_shared_request(const Lanes<uint64_t>& addresses, uint32_t bytes, Mask active);
  // For whichever space each lane's address lies in.
  void add_request(const Instruction& instruction, const Lanes<uint64_t>& addresses, Mask active);
  Counters& operator+=(const Counters& other);

  uint64_t launches = 0;
  uint64_t instructions = 0;  // Of PTX, once for each warp that reaches them.
  uint64_t tensor_core_flops = 0;
  uint64_t global_bytes = 0;
  uint64_t global_sectors = 0;
  uint64_t shared_accesses = 0;  // Passes over the banks, replays included.
  uint64_t shared_replays = 0;
};

}  // namespace virtual_gpu::ptx
