#include "device/machine.hpp"

#include <unistd.h>

#include <chrono>
#include <thread>

namespace virtual_gpu {
namespace {

// Never destroyed: static destructors of the program still call CUDA.
Machine* the_machine = nullptr;
pid_t creator = 0;

}  // namespace

Machine::Machine() : timeline(static_cast<int>(settings().cards.size())) {
  for (const VisibleCard& visible : settings().cards) {
    Device& device = devices.emplace_back();
    device.card = visible.card;
    device.physical_index = visible.physical_index;
  }
}

std::byte* Machine::reach(const std::string& what, const void* pointer, size_t bytes, int device) {
  if (!Memory::is_device_address(pointer)) host_transfers.finish_overlapping(Range::of(pointer, bytes));
  return memory.require(what, pointer, bytes, device);
}

void Machine::spoil_if_wrong(std::string_view name, const RangeSet& written, int device) {
  if (settings().wrong.empty() || name.find(settings().wrong) == std::string_view::npos) return;
  RangeSet merged = written;
  merged.normalize();
  for (const auto [begin, end] : merged.ranges()) {
    std::byte* bytes = reach("a wrong result", reinterpret_cast<void*>(begin), end - begin, device);
    for (size_t at = 2; at + 1 < end - begin; at += 4) bytes[at] ^= std::byte{0x10};
  }
}

MachineLock::MachineLock() : lock_(mutex()) {
  if (the_machine == nullptr) {
    the_machine = new Machine;
    creator = getpid();
  }
  machine_ = the_machine;
}

void MachineLock::wait_for(Clock clock) {  // NOLINT(performance-unnecessary-value-param): the lock is let go below.
  if (!machine_->timeline.host().includes(clock)) ++machine_->host_waits;
  while (machine_->timeline.is_stalled(clock)) {
    lock_.unlock();
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
    lock_.lock();
  }
  machine_->timeline.host_waited_for(clock);
  machine_->host_transfers.finish_known_to(machine_->timeline.host());
}

std::mutex& MachineLock::mutex() {
  static std::mutex instance;
  return instance;
}

Machine* MachineLock::existing() { return inherited() ? nullptr : the_machine; }

bool MachineLock::inherited() { return the_machine != nullptr && creator != getpid(); }

int& current_device() {
  thread_local int device = 0;
  return device;
}

}  // namespace virtual_gpu
