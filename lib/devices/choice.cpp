#include "devices/choice.hpp"

#include <filesystem>

#include "backend/cuda_module.hpp"
#include "core/error.hpp"
#include "core/log.hpp"
#include "core/wording.hpp"
#include "cpu/open.hpp"

namespace finetune {
namespace {

std::vector<ChosenDevice> choose_gpus(const std::vector<DeviceInfo>& visible, const DeviceRequest& request) {
  std::vector<int> indices = request.gpu_indices;
  const int count = request.gpu_count > 0 ? request.gpu_count : narrow<int>(visible.size());
  for (int index = 0; request.gpu_indices.empty() && index < count; ++index) indices.push_back(index);
  std::vector<ChosenDevice> chosen;
  for (const int index : indices) {
    if (index >= std::ssize(visible)) {
      throw InputError(
          "gpus asks for GPU {}, counting from 0, but this machine shows {}; change gpus or "
          "CUDA_VISIBLE_DEVICES",
          index, format_count(std::ssize(visible), "GPU"));
    }
    // An error even for "auto": whoever has a card should not find out days later that it stood idle.
    cuda_module().check_supported(visible[index]);
    chosen.push_back({visible[index], index});
  }
  return chosen;
}

}  // namespace

std::vector<ChosenDevice> choose_devices(const DeviceRequest& request) {
  std::vector<DeviceInfo> visible;
  try {
    if (request.kind != DeviceKind::cpu) visible = cuda_module().devices();
  } catch (const InputError& error) {
    if (request.kind == DeviceKind::cuda) throw;
    // Short work needs no notice, unless there is a card that cannot be used.
    if (request.is_long_work || std::filesystem::exists("/dev/nvidiactl"))
      log::info("Using the CPU, because {}.", error.what());
  }
  if (visible.empty()) return {{cpu::describe(request.threads)}};
  return choose_gpus(visible, request);
}

std::unique_ptr<Backend> open_device(const ChosenDevice& device) {
  return device.info.kind == DeviceKind::cpu ? cpu::open(device.info.threads) : cuda_module().open(device.index);
}

DType choose_precision(std::optional<DType> request, const DeviceInfo& device) {
  if (device.kind == DeviceKind::cpu) return request.value_or(DType::f32);
  const bool has_bf16 = device.compute_capability >= 80;
  if (request == DType::bf16 && !has_bf16) {
    throw InputError("precision bf16 needs compute capability 8.0 (Ampere) or newer, and the {} has {}.{}; use fp16",
                     device.name, device.compute_capability / 10, device.compute_capability % 10);
  }
  return request.value_or(has_bf16 ? DType::bf16 : DType::f16);
}

DType choose_training_precision(std::optional<DType> request, const DeviceInfo& device) {
  return !request && device.bf16_instructions ? DType::bf16 : choose_precision(request, device);
}

std::string describe_devices(const DeviceInfo& device, int count) {
  const std::string one =
      device.kind == DeviceKind::cpu ? fmt::format("CPU ({})", format_count(device.threads, "thread")) : device.name;
  return count == 1 ? one : fmt::format("{} x {}", count, one);
}

bool is_integrated(Backend& device) {
  return device.info().kind == DeviceKind::cuda && cuda_module().is_integrated(device);
}

int64_t capacity_of(Backend& device) {
  const int64_t margin = device.info().kind == DeviceKind::cuda ? kCardMargin : 0;
  return device.available_bytes() + workspace_bytes(device.info()) - margin;
}

}  // namespace finetune
