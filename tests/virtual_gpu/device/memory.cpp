#include "device/memory.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "common/cards.hpp"
#include "common/fault.hpp"

namespace virtual_gpu {
namespace {

// Between where Linux puts executables and where it puts the heap and libraries.
constexpr Range kDeviceAddresses{0x2000'0000'0000, 0x4000'0000'0000};
constexpr uint64_t kGap = 16 * kMiB;
constexpr uint64_t kPromisedAlignment = 256;

// Covers the pages with private views of one small file of NaNs, so that only those written to take RAM.
bool fill_lazily(std::byte* pages, size_t bytes) {
  const std::vector<std::byte> tile(16 * kMiB, kFreshByte);
  const int file = memfd_create("virtual-gpu-fresh-memory", MFD_CLOEXEC);
  if (file < 0) return false;
  bool filled = write(file, tile.data(), tile.size()) == std::ssize(tile);
  for (size_t at = 0; filled && at < bytes; at += tile.size()) {
    filled = mmap(pages + at, std::min(tile.size(), bytes - at), PROT_READ | PROT_WRITE,
                  MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE, file, 0) != MAP_FAILED;
  }
  close(file);
  return filled;
}

// Memory that will all be used is several times faster filled at once, in huge pages.
void fill(std::byte* pages, size_t bytes) {
  if (bytes <= 4096 * kMiB || !fill_lazily(pages, bytes)) std::fill_n(pages, bytes, kFreshByte);
}

}  // namespace

void Allocation::Unmap::operator()(std::byte* pages) const { munmap(pages, bytes); }

bool Memory::is_device_address(const void* pointer) { return kDeviceAddresses.overlaps(Range::of(pointer, 1)); }

Allocation* Memory::allocate(Allocation::Kind kind, int device, size_t bytes, bool fill_with_nan) {
  // Linux counts shared pages apart, so that under --no-execute a process's RssAnon is what it took by itself.
  const int sharing = fill_with_nan ? MAP_PRIVATE : MAP_SHARED;
  void* pages = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, sharing | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (pages == MAP_FAILED) return nullptr;
  if (bytes >= 2 * kMiB) madvise(pages, bytes, fill_with_nan ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
  auto* storage = static_cast<std::byte*>(pages);
  if (fill_with_nan) fill(storage, bytes);
  auto address = reinterpret_cast<uint64_t>(pages);
  if (kind != Allocation::kPinned) {  // Aligned no better than CUDA promises.
    address = kDeviceAddresses.begin + used_address_space_ + kGap + kPromisedAlignment;
    used_address_space_ += (bytes / kGap + 2) * kGap;
  }
  Allocation& allocation = allocations_[address];
  allocation = {kind, device, address, bytes, storage, {storage, Allocation::Unmap{bytes}}};
  return &allocation;
}

bool Memory::register_host(void* pointer, size_t bytes) {
  const Range range = Range::of(pointer, bytes);
  if (const auto after = allocations_.lower_bound(range.end); after != allocations_.begin()) {
    const Allocation& before = std::prev(after)->second;
    if (before.address + before.bytes > range.begin) return false;
  }
  allocations_[range.begin] = {Allocation::kRegistered, 0, range.begin, bytes, static_cast<std::byte*>(pointer)};
  return true;
}

std::pair<int, size_t> Memory::release(const char* call, const void* pointer, Allocation::Kind kind) {
  const auto found = allocations_.find(reinterpret_cast<uint64_t>(pointer));
  if (found == allocations_.end() || found->second.kind != kind) {
    fault("%s: %p is not the start of an allocation of that kind", call, pointer);
  }
  Allocation& allocation = found->second;
  if (allocation.storage == nullptr) fault("%s: %p is freed twice", call, pointer);
  const std::pair freed{allocation.device, allocation.bytes};
  allocation.storage = nullptr;
  allocation.owned_pages.reset();
  if (allocation.is_host()) allocations_.erase(found);
  return freed;
}

size_t Memory::pinned_bytes() const {
  size_t bytes = 0;
  for (const auto& [address, allocation] : allocations_) bytes += allocation.is_host() ? allocation.bytes : 0;
  return bytes;
}

std::vector<void*> Memory::live_on(int device) const {
  std::vector<void*> pointers;
  for (const auto& [address, allocation] : allocations_) {
    if (allocation.kind != Allocation::kDevice || allocation.device != device || allocation.storage == nullptr)
      continue;
    pointers.push_back(reinterpret_cast<void*>(address));
  }
  return pointers;
}

// An address a little before a device allocation counts as near it.
const Allocation* Memory::nearest(uint64_t address) const {
  const bool on_device = kDeviceAddresses.overlaps({address, address + 1});
  const auto after = allocations_.upper_bound(on_device ? address + kGap / 2 : address);
  if (after == allocations_.begin()) return nullptr;
  const Allocation& candidate = std::prev(after)->second;
  return on_device || address < candidate.address + candidate.bytes + kPromisedAlignment ? &candidate : nullptr;
}

const Allocation* Memory::find(Range range, int device) const {
  const Allocation* allocation = nearest(range.begin);
  if (allocation == nullptr || allocation->storage == nullptr) return nullptr;
  const bool reachable = allocation->is_host() || device == kAnyDevice || device == allocation->device;
  return reachable && allocation->holds(range.begin, range.end - range.begin) ? allocation : nullptr;
}

std::string Memory::explain_miss(Range range, int device) const {
  const uint64_t length = range.end - range.begin;
  const Allocation* allocation = nearest(range.begin);
  if (allocation == nullptr) return format("out of bounds: 0x%lx is neither device nor pinned memory", range.begin);
  const std::string where = format("%lu bytes at offset %ld of an allocation of %zu bytes", length,
                                   range.begin - allocation->address, allocation->bytes);
  if (!allocation->holds(range.begin, length)) return "out of bounds: " + where;
  if (allocation->storage == nullptr) return "use after free: " + where;
  return format("wrong device: device %d touches %s on device %d", device, where.c_str(), allocation->device);
}

std::byte* Memory::require(const std::string& what, const void* pointer, size_t bytes, int device) const {
  if (bytes == 0) return nullptr;
  const Range range = Range::of(pointer, bytes);
  const Allocation* allocation = find(range, device);
  if (allocation == nullptr) fault("%s\n  in %s", explain_miss(range, device).c_str(), what.c_str());
  return allocation->storage + (range.begin - allocation->address);
}

void zero_sparsely(std::byte* start, size_t bytes) {
  // Even reading a shared page would make it take RAM.
  const auto page = static_cast<size_t>(getpagesize());
  const size_t head = -reinterpret_cast<uintptr_t>(start) % page;
  const size_t body = bytes > head ? (bytes - head) / page * page : 0;
  if (body > 0 && madvise(start + head, body, MADV_REMOVE) == 0) {
    std::fill_n(start, head, std::byte{});
    std::fill(start + head + body, start + bytes, std::byte{});
    return;
  }
  static constexpr std::array<std::byte, 4096> kZeros{};
  for (size_t at = 0; at < bytes; at += kZeros.size()) {
    const size_t length = std::min(kZeros.size(), bytes - at);
    if (std::memcmp(start + at, kZeros.data(), length) != 0) std::memset(start + at, 0, length);
  }
}

}  // namespace virtual_gpu
