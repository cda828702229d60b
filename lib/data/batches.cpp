#include "data/batches.hpp"

#include <algorithm>
#include <bit>

#include "core/random.hpp"

namespace finetune {
namespace {

constexpr int kShuffleRounds = 8;
constexpr size_t kMaxStarts = 1 << 16;

}  // namespace

// A Feistel network permutes the numbers of twice `half` bits. Applying it until the result is below the count gives a
// permutation of those alone.
int64_t Order::permuted(int64_t place) const {
  if (!shuffle_key_) return place;
  const auto count = static_cast<uint64_t>(count_);
  const int half = std::max(3, static_cast<int>(std::bit_width(count) + 1) / 2);
  const uint64_t mask = (uint64_t{1} << half) - 1;
  auto value = static_cast<uint64_t>(place);
  do {
    for (uint64_t round = 0; round < kShuffleRounds; ++round) {
      const uint64_t low = value & mask;
      value = (low << half) | (((value >> half) ^ derive_key(*shuffle_key_, low * kShuffleRounds + round)) & mask);
    }
  } while (value >= count);
  return static_cast<int64_t>(value);
}

int64_t Order::operator[](int64_t place) const {
  if (row_at_) return row_at_(permuted(place));
  if (!chosen_.empty()) return permuted(chosen_[place]);
  const auto gaps =
      std::upper_bound(kept_before_gap_.begin(), kept_before_gap_.end(), place) - kept_before_gap_.begin();
  return permuted(place + gaps);
}

Order Order::only(std::vector<int64_t> places) const {
  Order part = *this;
  part.size_ = std::ssize(places);
  part.chosen_ = std::move(places);
  return part;
}

Order Order::without(std::vector<int64_t> places) const {
  Order rest = *this;
  rest.size_ -= std::ssize(places);
  for (int64_t gap = 0; gap < std::ssize(places); ++gap) places[gap] -= gap;
  rest.kept_before_gap_ = std::move(places);
  return rest;
}

Order Order::through(std::function<int64_t(int64_t)> row_at) const {
  Order mapped = *this;
  mapped.row_at_ = std::move(row_at);
  return mapped;
}

Sequences::Sequences(Rows rows, Order order, int64_t packed_length)
    : rows_(std::move(rows)), order_(std::move(order)), packed_length_(packed_length) {
  for (int64_t place = 0; place < order_.size(); ++size_) {
    if (starts_.size() == kMaxStarts) {
      for (size_t kept = 0; kept < kMaxStarts / 2; ++kept) starts_[kept] = starts_[2 * kept];
      starts_.resize(kMaxStarts / 2);
      stride_ *= 2;
    }
    if (size_ % stride_ == 0) starts_.push_back(place);
    const Extent extent = pack_from(place);
    place = extent.end;
    targets_ += extent.targets;
  }
}

Sequences::Extent Sequences::pack_from(int64_t place) const {
  const RowEntry first = rows_.entry(order_[place]);
  Extent extent{place + 1, first.targets};
  for (int64_t room = packed_length_ - first.size; room > 0 && extent.end < order_.size(); ++extent.end) {
    const RowEntry next = rows_.entry(order_[extent.end]);
    if (next.size > room) break;
    room -= next.size;
    extent.targets += next.targets;
  }
  return extent;
}

Sequence Sequences::operator[](int64_t index) const {
  if (packed_length_ == 0) return {rows_[order_[index]]};
  int64_t place = starts_[index / stride_];
  for (int64_t passed = 0; passed < index % stride_; ++passed) place = pack_from(place).end;
  Sequence sequence;
  for (const int64_t end = pack_from(place).end; place < end; ++place) sequence.push_back(rows_[order_[place]]);
  return sequence;
}

std::vector<Sequence> Sequences::slice(int64_t first, int64_t count) const {
  std::vector<Sequence> sequences;
  for (int64_t index = first; index < std::min(first + count, size_); ++index) sequences.push_back((*this)[index]);
  return sequences;
}

Batches::Batches(Sequences sequences, int64_t batch_size, std::optional<uint64_t> shuffle_key)
    : sequences_(std::move(sequences)), batch_size_(batch_size), shuffle_key_(shuffle_key) {}

int64_t Batches::steps_per_epoch() const { return ceil_div(sequences(), batch_size_); }

std::vector<Sequence> Batches::at(int64_t step) const {
  const int64_t epoch = (step - 1) / steps_per_epoch();
  const Order order =
      order_of(sequences(), shuffle_key_ ? std::optional(derive_key(*shuffle_key_, epoch)) : std::nullopt);
  const int64_t first = (step - 1) % steps_per_epoch() * batch_size_;
  std::vector<Sequence> batch;
  for (int64_t i = first; i < std::min(first + batch_size_, sequences()); ++i) batch.push_back(sequences_[order[i]]);
  return batch;
}

}  // namespace finetune
