#include "model/parameter_layout.hpp"

#include <algorithm>
#include <functional>
#include <numeric>

namespace finetune {

std::vector<TensorPart> ParameterGroup::parts_within(int64_t first, int64_t count) const {
  std::vector<TensorPart> pieces;
  for (const TensorPart& part : parts) {
    const int64_t begin = std::max(first, part.offset);
    const int64_t end = std::min(first + count, part.offset + part.count);
    if (begin >= end) continue;
    pieces.push_back(
        {part.name, part.first + begin - part.offset, begin, end - begin, part.fill, part.spread, part.formula});
  }
  return pieces;
}

int64_t count_elements(const TensorShapes& shapes) {
  int64_t count = 0;
  for (const auto& [name, shape] : shapes)
    count += std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies<>());
  return count;
}

}  // namespace finetune
