// Small integer helpers for host and device code.
#pragma once

#include <cstdint>

#ifdef __CUDACC__
#define FINETUNE_HOST_DEVICE __host__ __device__
#else
#define FINETUNE_HOST_DEVICE
#endif

namespace finetune {

constexpr std::int64_t kKiB = 1024;
constexpr std::int64_t kMiB = 1024 * kKiB;
constexpr std::int64_t kGiB = 1024 * kMiB;

FINETUNE_HOST_DEVICE constexpr std::int64_t ceil_div(std::int64_t value, std::int64_t divisor) {
  return (value + divisor - 1) / divisor;
}

FINETUNE_HOST_DEVICE constexpr std::int64_t round_up(std::int64_t value, std::int64_t multiple) {
  return ceil_div(value, multiple) * multiple;
}

// The least value from `least` up to `known` for which `holds` is true. It is for `known`, and for all between them.
template <class Holds>
std::int64_t least_where(std::int64_t least, std::int64_t known, const Holds& holds) {
  while (least < known) {
    const std::int64_t middle = least + (known - least) / 2;
    if (holds(middle)) {
      known = middle;
    } else {
      least = middle + 1;
    }
  }
  return known;
}

}  // namespace finetune
