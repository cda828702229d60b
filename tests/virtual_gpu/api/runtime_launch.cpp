// The runtime's calls about kernels, with the undocumented ones that nvcc's generated code makes.
#include <algorithm>
#include <cstring>

#include "api/runtime.hpp"
#include "api/versioned.hpp"
#include "common/fault.hpp"
#include "device/modules.hpp"
#include "ptx/launch.hpp"

namespace virtual_gpu {
namespace {

struct Configuration {
  dim3 grid;
  dim3 block;
  size_t shared_bytes;
  cudaStream_t stream;
};

// A stack, since a launch's arguments may themselves launch.
thread_local std::vector<Configuration> configurations;

// Guarded by the machine's mutex, but apart from the machine: registering must not start CUDA before a fork.
Modules& modules() {
  static Modules& registered = *new Modules;
  return registered;
}

void register_symbol(void** handle, const void* host_address, const char* name) {
  const std::lock_guard lock(MachineLock::mutex());
  modules().add_symbol(handle, host_address, name);
}

template <class Use>
cudaError_t with_kernel(const void* function, Use use) {
  return runtime_call([&](MachineLock& machine) {
    if (!modules().knows(function)) return cudaErrorInvalidDeviceFunction;
    LoadedKernel* kernel = modules().kernel(function, current_device(), machine->memory);
    return kernel == nullptr ? cudaErrorNoKernelImageForDevice : use(*machine, *kernel);
  });
}

void check_limits(const ptx::Launch& launch, const LoadedKernel& kernel, const Card& card) {
  const auto check = [&](const char* what, uint64_t value, uint64_t least, uint64_t most) {
    if (value >= least && value <= most) return;
    fault("launch outside the limits of a %s: %s is %lu, and must be from %lu to %lu\n  in kernel %s", card.name, what,
          value, least, most, kernel.code.name.c_str());
  };
  check("the grid's x", launch.grid[0], 1, kMaxGridWidth);
  check("the grid's y", launch.grid[1], 1, kMaxGridHeightOrDepth);
  check("the grid's z", launch.grid[2], 1, kMaxGridHeightOrDepth);
  check("the block's z", launch.block[2], 1, kMaxBlockDepth);
  check("the number of threads in a block", ptx::volume(launch.block), 1, kernel.code.max_threads);
  check("dynamic shared memory", launch.dynamic_shared_bytes, 0, kernel.max_dynamic_shared_bytes);
}

}  // namespace

extern "C" {

void** virtual_gpu_register_module(const void* wrapper) {
  const std::lock_guard lock(MachineLock::mutex());
  return static_cast<void**>(modules().add(wrapper));
}

void __cudaUnregisterFatBinary(void** handle) {
  const std::lock_guard lock(MachineLock::mutex());
  modules().remove(handle);
}

// Modules load at first use, so these two have nothing to do.
void __cudaRegisterFatBinaryEnd(void** /*handle*/) {}
char __cudaInitModule(void** /*handle*/) { return 1; }

// Both take further arguments, which say nothing that the PTX does not.
void __cudaRegisterFunction(void** handle, const char* host_function, char* /*device_function*/, const char* name) {
  register_symbol(handle, host_function, name);
}
void __cudaRegisterVar(void** handle, char* host_variable, char* /*device_variable*/, const char* name) {
  register_symbol(handle, host_variable, name);
}

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared_bytes, cudaStream_t stream) {
  configurations.push_back({grid, block, shared_bytes, stream});
  return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, size_t* shared_bytes, cudaStream_t* stream) {
  if (configurations.empty()) fault("a kernel was called without <<<...>>>");
  *grid = configurations.back().grid;
  *block = configurations.back().block;
  *shared_bytes = configurations.back().shared_bytes;
  *stream = configurations.back().stream;
  configurations.pop_back();
  return cudaSuccess;
}

cudaError_t cudaLaunchKernel(const void* function, dim3 grid, dim3 block, void** arguments, size_t shared_bytes,
                             cudaStream_t handle) {
  return with_kernel(function, [&](Machine& machine, const LoadedKernel& kernel) {
    const std::string name = "kernel " + kernel.code.name;
    Device& device = machine.devices[current_device()];
    Stream& stream = stream_on(machine, handle, current_device(), name);
    ptx::Launch launch;
    launch.kernel = &kernel.code;
    launch.grid = {grid.x, grid.y, grid.z};
    launch.block = {block.x, block.y, block.z};
    launch.dynamic_shared_bytes = shared_bytes;
    check_limits(launch, kernel, *device.card);
    launch.parameters.resize(kernel.code.parameter_bytes);
    for (const auto& [offset, bytes] : kernel.code.parameters)
      std::memcpy(&launch.parameters[offset], *arguments++, bytes);
    launch.memory = &machine.memory;
    launch.device = current_device();
    launch.slow_checks = settings().tracks_footprints();
    launch.before_touching_host_memory = [&](const Allocation& pinned) {
      machine.host_transfers.finish_overlapping(Range::of(pinned.storage, pinned.bytes));
    };
    ++device.launches;
    device.kernels.insert(kernel.code.name);
    if (!settings().counters_path.empty()) {
      launch.counters = &machine.kernel_counters[kernel.code.name];
      ++launch.counters->launches;
    }
    const bool runs = settings().execute && !machine.timeline.is_stalled(machine.timeline.catch_up(stream));
    Footprint footprint = runs ? ptx::run_grid(launch) : Footprint{};
    machine.spoil_if_wrong(kernel.code.name, footprint.writes, current_device());
    machine.timeline.submit(stream, name, std::move(footprint));
    return cudaSuccess;
  });
}

// CUDA 13 launches through a handle, for which the host function serves.
cudaError_t __cudaGetKernel(const void** handle, const void* function) {
  *handle = function;
  return cudaSuccess;
}

cudaError_t __cudaLaunchKernel(const void* handle, dim3 grid, dim3 block, void** arguments, size_t shared_bytes,
                               cudaStream_t stream) {
  return cudaLaunchKernel(handle, grid, block, arguments, shared_bytes, stream);
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void* function) {
  return with_kernel(function, [&](Machine& machine, const LoadedKernel& kernel) {
    // Later fields differ between toolkits.
    std::memset(attributes, 0, offsetof(cudaFuncAttributes, clusterDimMustBeSet));
    attributes->sharedSizeBytes = kernel.code.static_shared_bytes;
    attributes->localSizeBytes = kernel.code.local_bytes;
    attributes->maxThreadsPerBlock = static_cast<int>(kernel.code.max_threads);
    attributes->numRegs = 32;  // Only ptxas knows.
    attributes->ptxVersion = kernel.architecture;
    attributes->binaryVersion = machine.devices[current_device()].card->architecture;
    attributes->maxDynamicSharedSizeBytes = static_cast<int>(kernel.max_dynamic_shared_bytes);
    return cudaSuccess;
  });
}

cudaError_t cudaFuncSetAttribute(const void* function, cudaFuncAttribute attribute, int value) {
  return with_kernel(function, [&](Machine& machine, LoadedKernel& kernel) {
    if (attribute == cudaFuncAttributePreferredSharedMemoryCarveout) return cudaSuccess;  // Only a hint.
    if (attribute != cudaFuncAttributeMaxDynamicSharedMemorySize) {
      fault("cudaFuncSetAttribute: attribute %d is not supported", attribute);
    }
    const size_t available = machine.devices[current_device()].card->shared_kib_per_block * kKiB;
    if (value < 0 || value + kernel.code.static_shared_bytes > available) return cudaErrorInvalidValue;
    kernel.max_dynamic_shared_bytes = value;
    return cudaSuccess;
  });
}

// Counts threads and shared memory, but not registers.
cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks, const void* function, int threads,
                                                                   size_t shared_bytes, unsigned /*flags*/) {
  return with_kernel(function, [&](Machine& machine, const LoadedKernel& kernel) {
    if (threads <= 0) return cudaErrorInvalidValue;
    const Card& card = *machine.devices[current_device()].card;
    const size_t shared = std::max<size_t>(1, shared_bytes + kernel.code.static_shared_bytes);
    *blocks = std::min(card.threads_per_multiprocessor / std::max(threads, 64),
                       static_cast<int>(card.shared_kib_per_multiprocessor * kKiB / shared));
    return cudaSuccess;
  });
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, const void* function, int threads,
                                                          size_t shared_bytes) {
  return cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(blocks, function, threads, shared_bytes, 0);
}

cudaError_t cudaGetSymbolAddress(void** address, const void* symbol) {
  return runtime_call([&](MachineLock& machine) {
    *address = modules().knows(symbol) ? modules().variable(symbol, current_device(), machine->memory) : nullptr;
    return *address != nullptr ? cudaSuccess : cudaErrorInvalidSymbol;
  });
}

}  // extern "C"
}  // namespace virtual_gpu
