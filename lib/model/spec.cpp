#include "model/spec.hpp"

#include "core/error.hpp"

namespace finetune {

std::optional<RopeSpec> ModelSpec::rope() const {
  for (const LayerSpec& layer : layers) {
    if (layer.attention.rope) return layer.attention.rope;
  }
  return std::nullopt;
}

void ModelSpec::add_token(TokenId id) {
  const int64_t growth = std::max<int64_t>(id + 1 - vocab_size, 0);
  if (growth > 0 && (per_layer_size > 0 || head_bias)) {
    throw InputError("{}'s vocabulary of {} tokens cannot grow; use tokens that it reserves instead", family,
                     vocab_size);
  }
  vocab_size += growth;
  new_rows += growth;
  new_tokens.push_back(id);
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
    const std::optional<RopeSpec>& rope = layer.attention.rope;
    if (device.kind == DeviceKind::cuda && rope && rope->size % kCudaHeadSizeMultiple != 0) {
      throw InputError(
          "the model's RoPE turns {} elements of a head, and the CUDA kernels take multiples of {}; set the device to "
          "\"cpu\"",
          rope->size, kCudaHeadSizeMultiple);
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
