// The spellings of --dtype.
#pragma once

#include <optional>

#include "core/dtype.hpp"

namespace finetune {

// Nothing unless `word` names fp32, fp16 or bf16.
inline std::optional<DType> float_dtype_named(std::string_view word) {
  if (word == "f32" || word == "fp32" || word == "float32") return DType::f32;
  if (word == "f16" || word == "fp16" || word == "float16") return DType::f16;
  if (word == "bf16" || word == "bfloat16") return DType::bf16;
  return std::nullopt;
}

}  // namespace finetune
