// Which devices a command runs on, and at what precision.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "backend/backend.hpp"

namespace finetune {

constexpr int kMaxThreads = 1024;

struct DeviceRequest {
  std::optional<DeviceKind> kind;  // nothing means a GPU if there is one
  int gpu_count = 0;               // the first this many; 0 means all
  std::vector<int> gpu_indices;    // or these
  int threads = 0;                 // 0 means one for each core
  bool is_long_work = false;       // then falling back to the CPU is worth a notice
};

struct ChosenDevice {
  DeviceInfo info;
  int index = 0;  // among the visible GPUs
};

// The CPU, or one or more GPUs. When it falls back to the CPU it logs why.
std::vector<ChosenDevice> choose_devices(const DeviceRequest& request);

std::unique_ptr<Backend> open_device(const ChosenDevice& device);

// With no request: fp32 on the CPU, bf16 from Ampere on, fp16 on older cards. bf16 on those is an InputError.
DType choose_precision(std::optional<DType> request, const DeviceInfo& device);

// The same, except that a CPU with bf16 instructions trains in bf16.
DType choose_training_precision(std::optional<DType> request, const DeviceInfo& device);

// "CPU (2 threads)" or "2 x Tesla T4".
std::string describe_devices(const DeviceInfo& device, int count);

// Whether it is a GPU whose memory is the host's RAM, as on a Jetson or a GB10.
bool is_integrated(Backend& device);

// Kept free on a card for what cuBLAS and the driver load later.
constexpr int64_t kCardMargin = 256 * kMiB;
// What a run may allocate on an open device, its workspace included.
int64_t capacity_of(Backend& device);

}  // namespace finetune
