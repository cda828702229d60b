// The emulated cards of one process, and everything on them.
#pragma once

#include <map>
#include <mutex>
#include <set>

#include "common/settings.hpp"
#include "device/host_transfers.hpp"
#include "device/memory.hpp"
#include "device/timeline.hpp"
#include "ptx/counters.hpp"

namespace virtual_gpu {

// Under --no-execute, larger copies and collectives are only validated.
inline bool moves_data(size_t bytes) { return settings().execute || bytes <= kMiB / 4; }

struct Device {
  const Card* card = nullptr;
  int physical_index = 0;
  size_t library_bytes = 430 * kMiB;  // The context, and NCCL once it starts.
  size_t allocated_bytes = 0;
  size_t peak_bytes = 0;
  int64_t allocations = 0;
  int64_t allocations_after_first_launch = 0;
  int64_t launches = 0;
  std::set<std::string> kernels;

  size_t total_bytes() const { return card->memory_mib * kMiB; }
  size_t free_bytes() const { return total_bytes() - library_bytes - allocated_bytes; }
};

struct Machine {
  Machine();

  std::vector<Device> devices;
  Memory memory;
  Timeline timeline;
  HostTransfers host_transfers;
  int64_t allocation_attempts = 0;
  size_t pinned_peak_bytes = 0;
  int64_t host_waits = 0;  // For work that the host did not already know to be over.
  int64_t gemms = 0;
  std::map<std::string, ptx::Counters> kernel_counters;

  // Like Memory::require, for device work that is about to use the bytes.
  std::byte* reach(const std::string& what, const void* pointer, size_t bytes, int device);
  // For --wrong: if it names this kernel or function, flips a bit in every four bytes that were `written`. That changes
  // an fp32 or bf16 number by about a tenth, and an fp16 one by about a hundredth.
  void spoil_if_wrong(std::string_view name, const RangeSet& written, int device);
};

// Holds the one lock that every API call takes, and creates the machine on first use.
class MachineLock {
 public:
  MachineLock();
  Machine* operator->() const { return machine_; }
  Machine& operator*() const { return *machine_; }

  // Makes the host wait. With a stalled clock this lasts until another thread aborts the communicator.
  void wait_for(Clock clock);

  static std::mutex& mutex();
  // The machine that this very process created, or null.
  static Machine* existing();
  // CUDA does not survive a fork.
  static bool inherited();

 private:
  std::unique_lock<std::mutex> lock_;
  Machine* machine_;
};

// The calling thread's device.
int& current_device();

}  // namespace virtual_gpu
