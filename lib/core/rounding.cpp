#include "core/rounding.hpp"

#include <cmath>

#include "core/random.hpp"

namespace finetune {
namespace {

template <uint16_t (*kNarrow)(float), float (*kWiden)(uint16_t)>
void round_each(std::span<float> values, uint64_t key, int64_t element) {
  for (float& value : values) {
    const uint16_t bits = kNarrow(value);
    const float nearer = kWiden(bits);
    if (nearer != value && std::isfinite(nearer)) {
      // Magnitudes order as their bits do. An infinite neighbour gets odds of zero.
      const float farther = kWiden(static_cast<uint16_t>(std::abs(value) > std::abs(nearer) ? bits + 1 : bits - 1));
      value = random_unit(key, element) < (value - nearer) / (farther - nearer) ? farther : nearer;
    }
    ++element;
  }
}

}  // namespace

void round_stochastically(std::span<float> values, DType dtype, std::string_view name, int64_t first) {
  uint64_t key = 0;
  for (const char letter : name) key = derive_key(key, static_cast<uint8_t>(letter));
  if (dtype == DType::f16) round_each<float_to_f16, f16_to_float>(values, key, first);
  if (dtype == DType::bf16) round_each<float_to_bf16, bf16_to_float>(values, key, first);
}

}  // namespace finetune
