// The runtime's calls about devices, versions and errors.
#include <algorithm>
#include <array>
#include <atomic>
#include <utility>

#include "api/runtime.hpp"
#include "api/versioned.hpp"
#include "common/fault.hpp"

namespace virtual_gpu {
namespace {

thread_local cudaError_t last_error = cudaSuccess;
std::atomic<int> runtime_version = 12000;

struct ErrorText {
  cudaError_t code;
  const char* name;
  const char* description;
};

ErrorText text_of(cudaError_t code) {
  static constexpr std::array<ErrorText, 14> kTexts{{
      {cudaSuccess, "cudaSuccess", "no error"},
      {cudaErrorInvalidValue, "cudaErrorInvalidValue", "invalid argument"},
      {cudaErrorMemoryAllocation, "cudaErrorMemoryAllocation", "out of memory"},
      {cudaErrorInitializationError, "cudaErrorInitializationError", "initialization error"},
      {cudaErrorInvalidSymbol, "cudaErrorInvalidSymbol", "invalid device symbol"},
      {cudaErrorInsufficientDriver, "cudaErrorInsufficientDriver",
       "CUDA driver version is insufficient for CUDA runtime version"},
      {cudaErrorInvalidDeviceFunction, "cudaErrorInvalidDeviceFunction", "invalid device function"},
      {cudaErrorNoDevice, "cudaErrorNoDevice", "no CUDA-capable device is detected"},
      {cudaErrorInvalidDevice, "cudaErrorInvalidDevice", "invalid device ordinal"},
      {cudaErrorNoKernelImageForDevice, "cudaErrorNoKernelImageForDevice",
       "no kernel image is available for execution on the device"},
      {cudaErrorInvalidResourceHandle, "cudaErrorInvalidResourceHandle", "invalid resource handle"},
      {cudaErrorNotReady, "cudaErrorNotReady", "device not ready"},
      {cudaErrorHostMemoryAlreadyRegistered, "cudaErrorHostMemoryAlreadyRegistered",
       "part or all of the requested memory range is already mapped"},
      {cudaErrorUnknown, "cudaErrorUnknown", "unknown error"},
  }};
  return *std::find_if(kTexts.begin(), kTexts.end() - 1, [&](const ErrorText& text) { return text.code == code; });
}

size_t attribute_of(const Device& device, cudaDeviceAttr attribute) {
  const Card& card = *device.card;
  const std::initializer_list<std::pair<cudaDeviceAttr, size_t>> values{
      {cudaDevAttrComputeCapabilityMajor, card.architecture / 10},
      {cudaDevAttrComputeCapabilityMinor, card.architecture % 10},
      {cudaDevAttrMultiProcessorCount, card.multiprocessors},
      {cudaDevAttrWarpSize, kWarpSize},
      {cudaDevAttrMaxThreadsPerBlock, kMaxBlockThreads},
      {cudaDevAttrMaxThreadsPerMultiProcessor, card.threads_per_multiprocessor},
      {cudaDevAttrMaxBlocksPerMultiprocessor, card.threads_per_multiprocessor / 64},
      {cudaDevAttrMaxBlockDimX, kMaxBlockThreads},
      {cudaDevAttrMaxBlockDimY, kMaxBlockThreads},
      {cudaDevAttrMaxBlockDimZ, kMaxBlockDepth},
      {cudaDevAttrMaxGridDimX, kMaxGridWidth},
      {cudaDevAttrMaxGridDimY, kMaxGridHeightOrDepth},
      {cudaDevAttrMaxGridDimZ, kMaxGridHeightOrDepth},
      {cudaDevAttrMaxSharedMemoryPerBlock, kDefaultSharedBytes},
      {cudaDevAttrMaxSharedMemoryPerBlockOptin, card.shared_kib_per_block * kKiB},
      {cudaDevAttrMaxSharedMemoryPerMultiprocessor, card.shared_kib_per_multiprocessor * kKiB},
      {cudaDevAttrMaxRegistersPerBlock, 64 * kKiB},
      {cudaDevAttrMaxRegistersPerMultiprocessor, 64 * kKiB},
      {cudaDevAttrTotalConstantMemory, 64 * kKiB},
      {cudaDevAttrL2CacheSize, card.l2_kib * kKiB},
      {cudaDevAttrAsyncEngineCount, 2},
      {cudaDevAttrConcurrentKernels, 1},
      {cudaDevAttrUnifiedAddressing, 1},
      {cudaDevAttrCanMapHostMemory, 1},
      {cudaDevAttrHostRegisterSupported, 1},
      {cudaDevAttrComputeMode, cudaComputeModeDefault},
      {cudaDevAttrIntegrated, card.integrated ? 1 : 0},
      {cudaDevAttrManagedMemory, 0},
      {cudaDevAttrCooperativeLaunch, 0},
      {cudaDevAttrPciDomainId, 0},
      {cudaDevAttrPciBusId, device.physical_index + 1},
      {cudaDevAttrPciDeviceId, 0},
  };
  for (const auto& [which, value] : values) {
    if (which == attribute) return value;
  }
  fault("cudaDeviceGetAttribute: attribute %d is not supported", attribute);
}

template <class Use>
cudaError_t with_device(int index, Use use) {
  return runtime_call([&](MachineLock& machine) {
    if (index < 0 || index >= std::ssize(machine->devices)) return cudaErrorInvalidDevice;
    use(machine->devices[index]);
    return cudaSuccess;
  });
}

}  // namespace

cudaError_t remember(cudaError_t status) {
  if (status != cudaSuccess && status != cudaErrorNotReady) last_error = status;
  return status;
}

cudaError_t initialization_status() {
  if (MachineLock::inherited()) return cudaErrorInitializationError;
  if (settings().driver_version / 1000 < runtime_version / 1000) return cudaErrorInsufficientDriver;
  return settings().cards.empty() ? cudaErrorNoDevice : cudaSuccess;
}

extern "C" {

void virtual_gpu_set_runtime_version(int version) { runtime_version = version; }

cudaError_t virtual_gpu_device_count(int* count) {
  *count = 0;
  return with_device(0, [&](Device&) { *count = static_cast<int>(settings().cards.size()); });
}

cudaError_t virtual_gpu_describe_device(int index, const char** name, size_t* total_bytes) {
  return with_device(index, [&](const Device& device) {
    *name = device.card->name;
    *total_bytes = device.total_bytes();
  });
}

cudaError_t cudaDriverGetVersion(int* version) {
  *version = settings().driver_version;
  return cudaSuccess;
}

cudaError_t cudaGetLastError() { return std::exchange(last_error, cudaSuccess); }
cudaError_t cudaPeekAtLastError() { return last_error; }
const char* cudaGetErrorName(cudaError_t code) { return text_of(code).name; }
const char* cudaGetErrorString(cudaError_t code) { return text_of(code).description; }

cudaError_t cudaSetDevice(int index) {
  return with_device(index, [&](Device&) { current_device() = index; });
}

cudaError_t cudaGetDevice(int* index) {
  return with_device(current_device(), [&](Device&) { *index = current_device(); });
}

// The flags say how the host waits, and here it never has to.
cudaError_t cudaSetDeviceFlags(unsigned /*flags*/) { return remember(initialization_status()); }

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int index) {
  return with_device(index, [&](const Device& device) { *value = static_cast<int>(attribute_of(device, attribute)); });
}

cudaError_t cudaDeviceCanAccessPeer(int* can_access, int index, int peer) {
  return with_device(std::min(index, peer) < 0 ? -1 : std::max(index, peer), [&](Device&) { *can_access = 0; });
}

cudaError_t cudaMemGetInfo(size_t* free_bytes, size_t* total_bytes) {
  return with_device(current_device(), [&](const Device& device) {
    *free_bytes = device.free_bytes();
    *total_bytes = device.total_bytes();
  });
}

}  // extern "C"
}  // namespace virtual_gpu
