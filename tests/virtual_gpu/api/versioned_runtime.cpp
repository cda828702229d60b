// libcudart.so.12 and .13: the few calls that depend on the toolkit's headers. Built once for each toolkit.
#include <cstdio>
#include <cstring>

#include "api/versioned.hpp"

extern "C" {

void** __cudaRegisterFatBinary(void* wrapper) {
  virtual_gpu_set_runtime_version(CUDART_VERSION);
  return virtual_gpu_register_module(wrapper);
}

cudaError_t cudaRuntimeGetVersion(int* version) {
  *version = CUDART_VERSION;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  virtual_gpu_set_runtime_version(CUDART_VERSION);
  return virtual_gpu_device_count(count);
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  const char* name = nullptr;
  size_t total_bytes = 0;
  if (const cudaError_t status = virtual_gpu_describe_device(device, &name, &total_bytes); status != cudaSuccess) {
    return status;
  }
  const auto attribute = [&](cudaDeviceAttr which) {
    int value = 0;
    cudaDeviceGetAttribute(&value, which, device);
    return value;
  };
  cudaDeviceProp& card = *properties = {};
  std::snprintf(card.name, sizeof card.name, "%s", name);
  card.totalGlobalMem = total_bytes;
  card.major = attribute(cudaDevAttrComputeCapabilityMajor);
  card.minor = attribute(cudaDevAttrComputeCapabilityMinor);
  card.multiProcessorCount = attribute(cudaDevAttrMultiProcessorCount);
  card.integrated = attribute(cudaDevAttrIntegrated);
  card.warpSize = attribute(cudaDevAttrWarpSize);
  card.maxThreadsPerBlock = attribute(cudaDevAttrMaxThreadsPerBlock);
  card.maxThreadsPerMultiProcessor = attribute(cudaDevAttrMaxThreadsPerMultiProcessor);
  card.maxBlocksPerMultiProcessor = attribute(cudaDevAttrMaxBlocksPerMultiprocessor);
  for (int axis = 0; axis < 3; ++axis) {
    card.maxThreadsDim[axis] = attribute(static_cast<cudaDeviceAttr>(cudaDevAttrMaxBlockDimX + axis));
    card.maxGridSize[axis] = attribute(static_cast<cudaDeviceAttr>(cudaDevAttrMaxGridDimX + axis));
  }
  card.sharedMemPerBlock = attribute(cudaDevAttrMaxSharedMemoryPerBlock);
  card.sharedMemPerBlockOptin = attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin);
  card.sharedMemPerMultiprocessor = attribute(cudaDevAttrMaxSharedMemoryPerMultiprocessor);
  card.regsPerBlock = attribute(cudaDevAttrMaxRegistersPerBlock);
  card.regsPerMultiprocessor = attribute(cudaDevAttrMaxRegistersPerMultiprocessor);
  card.totalConstMem = attribute(cudaDevAttrTotalConstantMemory);
  card.l2CacheSize = attribute(cudaDevAttrL2CacheSize);
  card.asyncEngineCount = attribute(cudaDevAttrAsyncEngineCount);
  card.concurrentKernels = attribute(cudaDevAttrConcurrentKernels);
  card.unifiedAddressing = attribute(cudaDevAttrUnifiedAddressing);
  card.canMapHostMemory = attribute(cudaDevAttrCanMapHostMemory);
  card.hostRegisterSupported = attribute(cudaDevAttrHostRegisterSupported);
  card.pciBusID = attribute(cudaDevAttrPciBusId);
  std::memcpy(card.uuid.bytes, &card.pciBusID, sizeof card.pciBusID);
  return cudaSuccess;
}

}  // extern "C"
