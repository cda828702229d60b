// The CUDA back end is a shared library loaded at run time, so the program starts where no CUDA library exists.
#pragma once

#include <array>
#include <memory>
#include <string>
#include <vector>

#include "backend/backend.hpp"
#include "backend/communicator.hpp"

namespace finetune {

// Lets ranks find each other: one makes it and all get a copy.
using CommunicatorId = std::array<char, 128>;

struct CudaVersions {
  int toolkit = 0;            // 12090 for CUDA 12.9
  int driver = 0;             // the newest CUDA the driver serves, in the same form; 0 with no driver
  std::string architectures;  // "75 80 90"
};

// A method that cannot use the GPU throws an InputError with the cause and the remedy.
class CudaModule {
 public:
  virtual ~CudaModule() = default;

  virtual CudaVersions versions() = 0;
  // The visible cards, at least one, without making a context or loading cuBLAS.
  virtual std::vector<DeviceInfo> devices() = 0;
  // Throws if this build has no code for `device`.
  virtual void check_supported(const DeviceInfo& device) = 0;
  // Makes the context and loads the kernels, so that available_bytes() is what a run can really take.
  virtual std::unique_ptr<Backend> open(int index) = 0;
  // Whether a device from `open` has the host's RAM for its memory.
  virtual bool is_integrated(Backend& device) = 0;

  // These load NCCL. `device` comes from `open` and outlives the communicator.
  virtual CommunicatorId new_communicator_id() = 0;
  virtual std::unique_ptr<Communicator> connect(Backend& device, const CommunicatorId& id, int rank, int size) = 0;
};

// Loads the module from beside the program, or from ../lib/finetune, on the first call. Throws as the methods do.
CudaModule& cuda_module();

}  // namespace finetune
