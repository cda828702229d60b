// The safetensors format: the header's length in 8 bytes, a JSON header, then the tensors' bytes with no gaps.
#pragma once

#include <string_view>

#include "formats/tensor_index.hpp"

namespace finetune {

// "F32", "F16", "BF16", "I32" or "U8".
std::string_view safetensors_name(DType dtype);

TensorIndex index_safetensors(const fs::path& path);
// The text under `key` in the header's metadata.
std::optional<std::string> safetensors_metadata(const fs::path& path, const std::string& key);

}  // namespace finetune
