// The runtime's calls that allocate and free.
#include <algorithm>
#include <thread>

#include "api/runtime.hpp"
#include "common/fault.hpp"

namespace virtual_gpu {
namespace {

cudaError_t allocate(Machine& machine, void** pointer, size_t bytes, int device_index) {
  *pointer = nullptr;
  if (bytes == 0) return cudaSuccess;
  Device& device = machine.devices[device_index];
  if (++machine.allocation_attempts == settings().failing_allocation || bytes > device.free_bytes()) {
    return cudaErrorMemoryAllocation;
  }
  const Allocation* allocation = machine.memory.allocate(Allocation::kDevice, device_index, bytes, settings().execute);
  if (allocation == nullptr) fault("the host has no room for %zu bytes of device memory; try --no-execute", bytes);
  device.allocated_bytes += bytes;
  device.peak_bytes = std::max(device.peak_bytes, device.allocated_bytes);
  ++device.allocations;
  if (device.launches > 0) ++device.allocations_after_first_launch;
  *pointer = reinterpret_cast<void*>(allocation->address);
  return cudaSuccess;
}

size_t release(Machine& machine, const char* call, void* pointer) {
  const auto [device, bytes] = machine.memory.release(call, pointer, Allocation::kDevice);
  machine.devices[device].allocated_bytes -= bytes;
  return bytes;
}

// An allocation or a free in stream order counts as a write, so that other streams must be ordered around it.
void submit_write(Machine& machine, Stream& stream, const char* call, const void* pointer, size_t bytes) {
  Footprint footprint;
  footprint.writes.add(Range::of(pointer, bytes));
  machine.timeline.submit(stream, call, std::move(footprint));
}

cudaError_t release_host(const char* call, void* pointer, Allocation::Kind kind) {
  return runtime_call([&](MachineLock& machine) {
    if (pointer == nullptr) return cudaSuccess;
    for (int device = 0; device < std::ssize(machine->devices); ++device) {
      machine.wait_for(machine->timeline.everything_on(device));
    }
    machine->memory.release(call, pointer, kind);
    return cudaSuccess;
  });
}

// Under --no-execute nothing depends on what is in it, and a run for a larger host would fill this one.
constexpr size_t kForgetfulBytes = 4096 * kMiB;

void keep_forgetting(std::byte* pinned, size_t bytes) {
  for (;;) {
    std::this_thread::sleep_for(std::chrono::milliseconds(250));
    const MachineLock machine;
    const Allocation* allocation = machine->memory.find(Range::of(pinned, bytes), Memory::kAnyDevice);
    if (allocation == nullptr || allocation->kind != Allocation::kPinned) return;
    zero_sparsely(pinned, bytes);
  }
}

}  // namespace

extern "C" {

cudaError_t cudaMalloc(void** pointer, size_t bytes) {
  return runtime_call([&](MachineLock& machine) { return allocate(*machine, pointer, bytes, current_device()); });
}

cudaError_t cudaMallocPitch(void** pointer, size_t* pitch, size_t width, size_t height) {
  constexpr size_t kPitchMultiple = 512;
  *pitch = (width + kPitchMultiple - 1) / kPitchMultiple * kPitchMultiple;
  return cudaMalloc(pointer, *pitch * height);
}

cudaError_t cudaMallocAsync(void** pointer, size_t bytes, cudaStream_t handle) {
  return runtime_call([&](MachineLock& machine) {
    Stream& stream = stream_of(*machine, handle);
    const cudaError_t status = allocate(*machine, pointer, bytes, stream.device);
    if (status == cudaSuccess) submit_write(*machine, stream, "cudaMallocAsync", *pointer, bytes);
    return status;
  });
}

cudaError_t cudaFree(void* pointer) {
  return runtime_call([&](MachineLock& machine) {
    if (pointer == nullptr) return cudaSuccess;
    const Allocation* allocation = machine->memory.find(Range::of(pointer, 1), Memory::kAnyDevice);
    if (allocation != nullptr) machine.wait_for(machine->timeline.everything_on(allocation->device));
    release(*machine, "cudaFree", pointer);
    return cudaSuccess;
  });
}

cudaError_t cudaFreeAsync(void* pointer, cudaStream_t handle) {
  return runtime_call([&](MachineLock& machine) {
    if (pointer == nullptr) return cudaSuccess;
    const size_t bytes = release(*machine, "cudaFreeAsync", pointer);
    submit_write(*machine, stream_of(*machine, handle), "cudaFreeAsync", pointer, bytes);
    return cudaSuccess;
  });
}

// Frees the device's memory. Its streams and events stay usable, which on a card they would not.
cudaError_t cudaDeviceReset() {
  return runtime_call([&](MachineLock& machine) {
    machine.wait_for(machine->timeline.everything_on(current_device()));
    for (void* pointer : machine->memory.live_on(current_device())) release(*machine, "cudaDeviceReset", pointer);
    return cudaSuccess;
  });
}

// With unified addressing all pinned memory is portable and mapped, whatever the flags say.
cudaError_t cudaHostAlloc(void** pointer, size_t bytes, unsigned /*flags*/) {
  return runtime_call([&](MachineLock& machine) {
    *pointer = nullptr;
    if (bytes == 0) return cudaSuccess;
    const size_t pinned = machine->memory.pinned_bytes() + bytes;
    if (settings().pinned_mib > 0 && pinned > settings().pinned_mib * kMiB) return cudaErrorMemoryAllocation;
    machine->pinned_peak_bytes = std::max(machine->pinned_peak_bytes, pinned);
    const Allocation* allocation =
        machine->memory.allocate(Allocation::kPinned, current_device(), bytes, settings().execute);
    if (allocation == nullptr) return cudaErrorMemoryAllocation;
    *pointer = allocation->storage;
    if (!settings().execute && bytes > kForgetfulBytes)
      std::thread(keep_forgetting, allocation->storage, bytes).detach();
    return cudaSuccess;
  });
}

cudaError_t cudaMallocHost(void** pointer, size_t bytes) { return cudaHostAlloc(pointer, bytes, cudaHostAllocDefault); }
cudaError_t cudaFreeHost(void* pointer) { return release_host("cudaFreeHost", pointer, Allocation::kPinned); }

cudaError_t cudaHostRegister(void* pointer, size_t bytes, unsigned /*flags*/) {
  return runtime_call([&](MachineLock& machine) {
    if (pointer == nullptr || bytes == 0 || Memory::is_device_address(pointer)) return cudaErrorInvalidValue;
    return machine->memory.register_host(pointer, bytes) ? cudaSuccess : cudaErrorHostMemoryAlreadyRegistered;
  });
}

cudaError_t cudaHostUnregister(void* pointer) {
  return release_host("cudaHostUnregister", pointer, Allocation::kRegistered);
}

cudaError_t cudaHostGetDevicePointer(void** device_pointer, void* host_pointer, unsigned /*flags*/) {
  return runtime_call([&](MachineLock& machine) {
    const Allocation* allocation = machine->memory.find(Range::of(host_pointer, 1), Memory::kAnyDevice);
    if (allocation == nullptr || !allocation->is_host()) return cudaErrorInvalidValue;
    *device_pointer = host_pointer;
    return cudaSuccess;
  });
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* pointer) {
  return runtime_call([&](MachineLock& machine) {
    attributes->type = cudaMemoryTypeUnregistered;
    attributes->device = cudaInvalidDeviceId;
    attributes->devicePointer = nullptr;
    attributes->hostPointer = Memory::is_device_address(pointer) ? nullptr : const_cast<void*>(pointer);
    if (const Allocation* allocation = machine->memory.find(Range::of(pointer, 1), Memory::kAnyDevice)) {
      attributes->type = allocation->is_host() ? cudaMemoryTypeHost : cudaMemoryTypeDevice;
      attributes->device = allocation->device;
      attributes->devicePointer = const_cast<void*>(pointer);
    }
    return cudaSuccess;
  });
}

}  // extern "C"
}  // namespace virtual_gpu
