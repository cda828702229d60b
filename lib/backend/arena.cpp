#include "backend/arena.hpp"

#include <algorithm>
#include <cstdlib>
#include <numeric>

#include "core/error.hpp"

namespace finetune {
namespace {

constexpr int64_t kAlignment = 256;

bool checking_memory() {
  const char* setting = std::getenv("FINETUNE_CHECK_MEMORY");
  return setting != nullptr && std::string_view(setting) == "1";
}

}  // namespace

int64_t MemoryUse::total() const { return std::accumulate(bytes.begin(), bytes.end(), int64_t{0}); }

MemoryUse MemoryUse::operator+(MemoryUse other) const {
  std::ranges::transform(bytes, other.bytes, other.bytes.begin(), std::plus<>());
  return other;
}

MemoryUse MemoryUse::operator-(MemoryUse other) const {
  std::ranges::transform(bytes, other.bytes, other.bytes.begin(), std::minus<>());
  return other;
}

Arena::Arena(Backend& device, Place place, int64_t capacity) : device_(device), place_(place), capacity_(capacity) {
  if (capacity > 0 && !checking_memory()) whole_ = device.allocate(capacity, place);
}

Tensor Arena::take(Use use, DType dtype, int64_t rows, int64_t cols) {
  // An empty tensor still needs an address, or it would read as absent.
  const int64_t bytes = std::max<int64_t>(rows * cols * size_of(dtype), 1);
  const int64_t offset = held_.total();
  held_[use] += round_up(bytes, kAlignment);
  expect(held_.total() <= capacity_, "the run stays within its memory plan");
  if (held_.total() > peak_.total()) peak_ = held_;
  void* data = whole_ ? static_cast<std::byte*>(whole_.get()) + offset
                      : separate_.emplace_back(device_.allocate(bytes, place_)).get();
  return Tensor::dense(data, dtype, rows, cols);
}

}  // namespace finetune
