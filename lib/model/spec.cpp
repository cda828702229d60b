#include "model/spec.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "core/error.hpp"

namespace finetune {

std::vector<double> inverse_frequencies(double base, int64_t size) {
  std::vector<double> frequencies;
  for (int64_t element = 0; element < size; element += 2) {
    frequencies.push_back(std::pow(base, -static_cast<double>(element) / static_cast<double>(size)));
  }
  return frequencies;
}

std::vector<double> RopeSpec::frequencies(int64_t head_size) const {
  const auto& [factor, low, high, original_context] = scaling;
  std::vector<double> scaled = inverse_frequencies(theta, head_size);
  for (double& frequency : scaled) {
    // A pair that turns `high` times within the original context keeps its pace, and one under `low` is fully slowed.
    const double turns = static_cast<double>(original_context) * frequency / (2 * std::numbers::pi);
    const double kept = low > 0 ? std::clamp((turns - low) / (high - low), 0.0, 1.0) : 0;
    frequency *= kept + (1 - kept) / factor;
  }
  return scaled;
}

std::optional<RopeSpec> ModelSpec::rope() const {
  for (const LayerSpec& layer : layers) {
    if (layer.attention.rope) return layer.attention.rope;
  }
  return std::nullopt;
}

void check_runs_on(const ModelSpec& spec, const DeviceInfo& device) {
  for (const LayerSpec& layer : spec.layers) {
    const int64_t size = layer.attention.head_size;
    if (size > kCpuMaxHeadSize) {
      throw InputError(
          "the model's attention heads have {} elements, and at most {} are implemented; choose another model", size,
          kCpuMaxHeadSize);
    }
    if (device.kind == DeviceKind::cuda && (size % kCudaHeadSizeMultiple != 0 || size > kCudaMaxHeadSize)) {
      throw InputError(
          "the model's head size is {}, and the CUDA kernels take multiples of {} up to {}; set the device to \"cpu\"",
          size, kCudaHeadSizeMultiple, kCudaMaxHeadSize);
    }
  }
}

void check_length(const ModelSpec& spec, int64_t length, std::string_view setting) {
  if (length > spec.max_positions) {
    throw InputError("{} is {}, but the model has only {} positions; set it to {} or less", setting, length,
                     spec.max_positions, spec.max_positions);
  }
}

}  // namespace finetune
