#include "formats/strided_copy.hpp"

#include <algorithm>
#include <cstring>

#include "core/arithmetic.hpp"

namespace finetune {
namespace {

constexpr int64_t kWindowElements = 64 * kKiB;

struct Axis {
  int64_t size;
  int64_t stored_stride;
  int64_t result_stride;
};

// Walks the elements in the order they are stored, so that a window sliding over the file meets each part once.
template <class Element>
class Gather {
 public:
  Gather(const TensorLocation& tensor, std::byte* result) : tensor_(tensor), result_(result) {
    int64_t result_stride = 1;
    for (size_t axis = tensor.shape.size(); axis-- > 0;) {
      if (tensor.shape[axis] == 1) continue;
      axes_.push_back({tensor.shape[axis], tensor.strides[axis], result_stride});
      result_stride *= tensor.shape[axis];
      span_ += (tensor.shape[axis] - 1) * tensor.strides[axis];
    }
    std::sort(axes_.begin(), axes_.end(),
              [](const Axis& left, const Axis& right) { return left.stored_stride > right.stored_stride; });
    if (axes_.empty()) axes_.push_back({1, 1, 1});
  }

  void copy(size_t depth = 0, int64_t from = 0, int64_t to = 0) {
    const Axis axis = axes_[depth];
    const bool innermost = depth + 1 == axes_.size();
    for (int64_t index = 0; index < axis.size; ++index, from += axis.stored_stride, to += axis.result_stride) {
      if (innermost) {
        std::memcpy(result_ + to * kWidth, stored(from), kWidth);
      } else {
        copy(depth + 1, from, to);
      }
    }
  }

 private:
  static constexpr int64_t kWidth = sizeof(Element);

  const Element* stored(int64_t position) {
    if (position < window_start_ || position >= window_start_ + std::ssize(window_)) {
      window_start_ = position;
      window_.resize(static_cast<size_t>(std::min(kWindowElements, span_ - position)));
      tensor_.source->read_at(tensor_.offset + position * kWidth, window_.data(), std::ssize(window_) * kWidth);
    }
    return window_.data() + (position - window_start_);
  }

  const TensorLocation& tensor_;
  std::byte* result_;
  std::vector<Axis> axes_;
  int64_t span_ = 1;  // elements from the first stored to the last
  std::vector<Element> window_;
  int64_t window_start_ = 0;
};

}  // namespace

std::vector<std::byte> read_strided(const TensorLocation& tensor) {
  const int64_t width = size_of(tensor.dtype.value());
  std::vector<std::byte> result(static_cast<size_t>(count_elements(tensor.shape).value() * width));
  if (width == 4) {
    Gather<uint32_t>(tensor, result.data()).copy();
  } else {
    Gather<uint16_t>(tensor, result.data()).copy();
  }
  return result;
}

}  // namespace finetune
