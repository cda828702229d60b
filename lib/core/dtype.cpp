#include "core/dtype.hpp"

#include <algorithm>
#include <array>
#include <cstring>

#include "core/dtype_runs.hpp"
#include "core/error.hpp"

namespace finetune {
namespace {

bool is_floating(DType dtype) { return dtype != DType::i32 && dtype != DType::u8; }

}  // namespace

std::string_view name_of(DType dtype) {
  constexpr std::array<std::string_view, 5> kNames{"fp32", "fp16", "bf16", "int32", "uint8"};
  return kNames.at(static_cast<size_t>(dtype));
}

bool all_finite(const float* values, int64_t count) {
  int64_t bad = 0;
  for (int64_t i = 0; i < count; ++i) bad += (std::bit_cast<uint32_t>(values[i]) & 0x7f800000) == 0x7f800000 ? 1 : 0;
  return bad == 0;
}

void convert(void* out, DType out_dtype, const void* in, DType in_dtype, int64_t count) {
  if (count == 0) return;
  if (out_dtype == in_dtype) {
    std::memmove(out, in, static_cast<size_t>(count * size_of(in_dtype)));
    return;
  }
  expect(is_floating(out_dtype) && is_floating(in_dtype), "only floating-point dtypes convert");
  if (out_dtype == DType::f32)
    return widen_run(static_cast<float*>(out), static_cast<const uint16_t*>(in), in_dtype, count);
  if (in_dtype == DType::f32) {
    return shorten_run(static_cast<uint16_t*>(out), out_dtype, static_cast<const float*>(in), count);
  }
  constexpr int64_t kChunk = 1024;
  std::array<float, kChunk> wide{};
  for (int64_t first = 0; first < count; first += kChunk) {
    const int64_t length = std::min(kChunk, count - first);
    widen_run(wide.data(), static_cast<const uint16_t*>(in) + first, in_dtype, length);
    shorten_run(static_cast<uint16_t*>(out) + first, out_dtype, wide.data(), length);
  }
}

}  // namespace finetune
