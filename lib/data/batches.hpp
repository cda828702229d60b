// Which rows each step takes. This depends on the seed and the step alone, so every rank works out the same batches.
// Orders are computed and not stored, so their memory does not grow with the rows.
#pragma once

#include <functional>
#include <optional>

#include "data/rows.hpp"

namespace finetune {

// One row, or with packing several whose tokens together fit the sequence length.
using Sequence = std::vector<Row>;

// A permutation, or some of its places.
class Order {
 public:
  Order(int64_t count, std::optional<uint64_t> shuffle_key) : count_(count), size_(count), shuffle_key_(shuffle_key) {}

  int64_t size() const { return size_; }
  int64_t operator[](int64_t place) const;
  // These are for a whole permutation. `places` ascend.
  Order only(std::vector<int64_t> places) const;
  Order without(std::vector<int64_t> places) const;
  // Gives `row_at` of each number in its place.
  Order through(std::function<int64_t(int64_t)> row_at) const;

 private:
  int64_t permuted(int64_t place) const;

  int64_t count_;
  int64_t size_;
  std::optional<uint64_t> shuffle_key_;
  std::vector<int64_t> chosen_;
  std::vector<int64_t> kept_before_gap_;  // for each place that is left out
  std::function<int64_t(int64_t)> row_at_;
};

// The numbers from 0 to count - 1, shuffled if there is a key.
inline Order order_of(int64_t count, std::optional<uint64_t> shuffle_key) { return {count, shuffle_key}; }

class Sequences {
 public:
  // Takes the rows in the given order. A `packed_length` of 0 gives each its own sequence.
  Sequences(Rows rows, Order order, int64_t packed_length);

  int64_t size() const { return size_; }
  int64_t targets() const { return targets_; }
  Sequence operator[](int64_t index) const;
  // Fewer than `count` at the end.
  std::vector<Sequence> slice(int64_t first, int64_t count) const;

 private:
  struct Extent {
    int64_t end;  // the place in the order after its last row
    int64_t targets;
  };

  Extent pack_from(int64_t place) const;

  Rows rows_;
  Order order_;
  int64_t packed_length_;
  int64_t size_ = 0;
  int64_t targets_ = 0;
  // Where every `stride_`th sequence starts in the order. Those between are found by packing again.
  std::vector<int64_t> starts_;
  int64_t stride_ = 1;
};

class Batches {
 public:
  // With a key, each epoch has an order of its own.
  Batches(Sequences sequences, int64_t batch_size, std::optional<uint64_t> shuffle_key);

  int64_t sequences() const { return sequences_.size(); }
  int64_t steps_per_epoch() const;
  // `step` counts from 1. An epoch's last batch may be short.
  std::vector<Sequence> at(int64_t step) const;

 private:
  Sequences sequences_;
  int64_t batch_size_;
  std::optional<uint64_t> shuffle_key_;
};

}  // namespace finetune
