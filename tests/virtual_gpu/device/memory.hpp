// Device memory and pinned host memory. Device addresses are never mapped in the host and never reused, so a host
// dereference crashes, as on a card, and a stale pointer is always recognised.
#pragma once

#include <map>
#include <memory>
#include <string>

#include "device/footprint.hpp"

namespace virtual_gpu {

// Repeated, it is a NaN in every floating-point format.
inline constexpr std::byte kFreshByte{0xff};

struct Allocation {
  enum Kind : uint8_t { kDevice, kModuleVariable, kPinned, kRegistered };
  struct Unmap {
    size_t bytes;
    void operator()(std::byte* pages) const;
  };

  Kind kind = kDevice;
  int device = 0;
  uint64_t address = 0;
  size_t bytes = 0;
  std::byte* storage = nullptr;  // Null once freed.
  std::unique_ptr<std::byte, Unmap> owned_pages{nullptr, Unmap{0}};

  bool is_host() const { return kind >= kPinned; }
  bool holds(uint64_t start, uint64_t length) const {
    return start - address < bytes && length <= bytes - (start - address);
  }
};

class Memory {
 public:
  static constexpr int kAnyDevice = -1;
  static bool is_device_address(const void* pointer);

  // Without the fill, untouched pages cost no RAM and read as zero. Null when the host is out of memory.
  Allocation* allocate(Allocation::Kind kind, int device, size_t bytes, bool fill_with_nan);
  bool register_host(void* pointer, size_t bytes);
  // Returns the device and size of what was freed.
  std::pair<int, size_t> release(const char* call, const void* pointer, Allocation::Kind kind);
  size_t pinned_bytes() const;
  std::vector<void*> live_on(int device) const;

  // The live allocation that holds all of `range` and that `device` can reach, or null.
  const Allocation* find(Range range, int device) const;
  std::string explain_miss(Range range, int device) const;

  // Where the bytes at `pointer` really are. Faults in the name of `what` unless one allocation holds them all.
  std::byte* require(const std::string& what, const void* pointer, size_t bytes, int device) const;

 private:
  const Allocation* nearest(uint64_t address) const;

  std::map<uint64_t, Allocation> allocations_;  // Freed device allocations stay, to explain a use after free.
  uint64_t used_address_space_ = 0;
};

// Zeroes host memory without making untouched pages resident.
void zero_sparsely(std::byte* start, size_t bytes);

}  // namespace virtual_gpu
