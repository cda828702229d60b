// The types of a GGUF file's tensors, and their bytes. A quantised type stores a row in blocks, each with its own
// scales.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "core/dtype.hpp"

namespace finetune {

// The values are the format's own.
enum class GgufType : uint32_t {
  f32 = 0,
  f16 = 1,
  q5_0 = 6,
  q5_1 = 7,
  q8_0 = 8,
  q4_k = 12,
  q5_k = 13,
  q6_k = 14,
  bf16 = 30
};

std::string_view name_of(GgufType type);
// A row holds whole blocks of this many weights.
int64_t block_size(GgufType type);
int64_t stored_bytes(GgufType type, int64_t elements);
bool can_hold(GgufType type, float magnitude);

// Both take whole blocks, and use every core.
std::string encode_values(GgufType type, std::span<const float> values);
void decode_values(GgufType type, std::string_view bytes, std::span<float> values);

}  // namespace finetune
