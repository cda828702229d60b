#include "formats/tensor_index.hpp"

namespace finetune {

std::optional<int64_t> count_elements(const std::vector<int64_t>& shape) {
  constexpr int64_t kMaxElements = int64_t{1} << 48;
  int64_t elements = 1;
  for (const int64_t size : shape) {
    if (size < 0 || size > kMaxElements || (size > 0 && elements > kMaxElements / size)) return std::nullopt;
    elements *= size;
  }
  return elements;
}

}  // namespace finetune
