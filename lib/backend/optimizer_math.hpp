// The optimizers' formulas for one element, shared by the CPU and CUDA kernels.
#pragma once

#include <cmath>

#include "backend/operands.hpp"

namespace finetune {

// An OptimizerStep with everything that is the same for all elements worked out once, in double precision.
struct UpdateRule {
  explicit UpdateRule(const OptimizerStep& step)
      : gradient_scale(static_cast<float>(step.gradient_scale)),
        learning_rate(static_cast<float>(step.learning_rate)),
        weight_decay(static_cast<float>(step.weight_decay)),
        epsilon(static_cast<float>(step.epsilon)),
        first_rate(static_cast<float>(1 - step.beta1)),
        beta2(static_cast<float>(step.beta2)),
        second_rate(static_cast<float>(1 - step.beta2)),
        rescale(static_cast<float>(1 - step.learning_rate * step.weight_decay)),
        step_size(static_cast<float>(step.learning_rate / (1 - std::pow(step.beta1, static_cast<double>(step.step))))),
        root_correction(static_cast<float>(1 / std::sqrt(1 - std::pow(step.beta2, static_cast<double>(step.step))))) {}

  // Both return the new weight.
  FINETUNE_HOST_DEVICE float adamw(float weight, float raw_gradient, float& first, float& second) const {
    const float gradient = raw_gradient * gradient_scale;
    first += first_rate * (gradient - first);
    second = beta2 * second + second_rate * gradient * gradient;
    return weight * rescale - step_size * first / (sqrtf(second) * root_correction + epsilon);
  }

  FINETUNE_HOST_DEVICE float adagrad(float weight, float raw_gradient, float& sum) const {
    const float gradient = raw_gradient * gradient_scale + weight_decay * weight;
    sum += gradient * gradient;
    return weight - learning_rate * gradient / (sqrtf(sum) + epsilon);
  }

  float gradient_scale, learning_rate, weight_decay, epsilon;
  float first_rate, beta2, second_rate, rescale, step_size, root_correction;
};

// 8-bit moments. A block's scale is its largest magnitude, and a code is a root of the ratio to that scale, which
// spends most codes on the many small values. A step decodes, updates in fp32, finds the new scales and encodes.
FINETUNE_HOST_DEVICE inline float decode_first_moment(uint8_t code, float scale) {
  const float root = static_cast<float>(static_cast<std::int8_t>(code)) * (1.0F / 127);
  return root * fabsf(root) * scale;
}

FINETUNE_HOST_DEVICE inline float decode_second_moment(uint8_t code, float scale) {
  const float root = static_cast<float>(code) * (1.0F / 255);
  return (root * root) * (root * root) * scale;
}

// Keeps an all-zero block from dividing by zero.
constexpr float kSmallestMomentScale = 1e-37F;

FINETUNE_HOST_DEVICE inline uint8_t encode_first_moment(float value, float scale) {
  const float ratio = fabsf(value) / (scale > kSmallestMomentScale ? scale : kSmallestMomentScale);
  const auto magnitude = static_cast<int32_t>(sqrtf(ratio) * 127 + 0.5F);  // NOLINT(bugprone-incorrect-roundings)
  return static_cast<uint8_t>(value < 0 ? -magnitude : magnitude);
}

// A positive value never becomes code 0: the next update would divide by almost nothing.
FINETUNE_HOST_DEVICE inline uint8_t encode_second_moment(float value, float scale) {
  const float ratio = value / (scale > kSmallestMomentScale ? scale : kSmallestMomentScale);
  const auto code = static_cast<int32_t>(sqrtf(sqrtf(ratio)) * 255 + 0.5F);  // NOLINT(bugprone-incorrect-roundings)
  return static_cast<uint8_t>(code == 0 && value > 0 ? 1 : code);
}

}  // namespace finetune
