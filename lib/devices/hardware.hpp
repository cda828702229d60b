// What a plan is made for: the ranks, and the memory that they can count on.
#pragma once

#include "devices/choice.hpp"

namespace finetune {

// For planning only. A real run measures what is left once NCCL has started.
constexpr int64_t kNcclAllowance = 512 * kMiB;

// An allowance for a process's code, libraries, tokenizer and file buffers.
inline int64_t process_bytes(const DeviceInfo& device) { return device.kind == DeviceKind::cuda ? kGiB : 256 * kMiB; }

struct Hardware {
  DeviceInfo device;  // the least in each respect, where cards differ
  int ranks = 1;
  int ranks_per_host = 1;
  int64_t device_capacity = 0;  // what the program may allocate on the device with the least room
  int64_t host_capacity = 0;    // RAM, for all the ranks of a host together
  bool integrated = false;      // a GPU whose memory is the host's RAM

  // Then what the device holds counts against `host_capacity` too.
  bool device_is_in_ram() const { return integrated || device.kind == DeviceKind::cpu; }
};

// Cards that need not be present, such as "2xP100", "T4", "4xA100-80GB" or "2x24GB".
Hardware named_hardware(const std::string& cards);

// The devices that a run would take on this machine now.
Hardware present_hardware(const DeviceRequest& request);

}  // namespace finetune
