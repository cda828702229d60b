// Counter-based random numbers: a value depends on its key and index alone, never on what was drawn before. So
// recomputation, the micro-batch size and the number of devices cannot change it. Host and device code share this.
#pragma once

#include <cstdint>

#include "core/arithmetic.hpp"

namespace finetune {

// Derives an independent key, using SplitMix64's finaliser.
FINETUNE_HOST_DEVICE constexpr std::uint64_t derive_key(std::uint64_t key, std::uint64_t index) {
  std::uint64_t bits = key + (index + 1) * 0x9e3779b97f4a7c15ULL;
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9ULL;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111ebULL;
  return bits ^ (bits >> 31);
}

// The `index`th 32 random bits under `key`. It uses 32-bit arithmetic alone, which vector units and GPUs do quickly.
FINETUNE_HOST_DEVICE constexpr std::uint32_t random_bits(std::uint64_t key, std::uint32_t index) {
  std::uint32_t bits = (index + static_cast<std::uint32_t>(key)) * 0x9e3779b1U;
  bits = ((bits ^ (bits >> 16)) ^ static_cast<std::uint32_t>(key >> 32)) * 0x85ebca6bU;
  bits = (bits ^ (bits >> 13)) * 0xc2b2ae35U;
  return bits ^ (bits >> 16);
}

// Uniform in [0, 1).
constexpr double random_unit(std::uint64_t key, std::uint64_t index) {
  return static_cast<double>(derive_key(key, index) >> 11) * 0x1p-53;
}

// What a seed is used for. Each use gets its own stream.
enum class RandomUse : std::uint64_t { initial_weights, row_order, epoch_order, dropout, sampling, rounding };

constexpr std::uint64_t key_for(std::uint64_t seed, RandomUse use) {
  return derive_key(derive_key(seed, 0), static_cast<std::uint64_t>(use));
}

}  // namespace finetune
