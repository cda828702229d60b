// The heart of byte-pair encoding: joins neighbouring symbols, always the pair that was learned earliest.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace finetune {

// One link of a word. A merge keeps the left symbol and unlinks the right, so a symbol's index says where it starts.
struct Symbol {
  std::int32_t id;  // negative for one that takes part in no merge
  std::int32_t previous = 0;
  std::int32_t next = 0;  // the word's length after the last
};

class MergeTable {
 public:
  // The two differ only where a merge makes a pair that was learned earlier than itself.
  enum class Order {
    pair_by_pair,   // that pair goes next, as in the tokenizers library
    round_by_round  // it waits until the merge is done all through the word, as in the original Python code
  };

  explicit MergeTable(Order order) : order_(order), slots_(1024) {}

  // In the order learned. A pair that is added twice takes its later rank.
  void add(std::int32_t left, std::int32_t right, std::int32_t merged);

  // Links the symbols and merges them, in time n log n. Afterwards follow `next` from the first.
  void apply(std::vector<Symbol>& word) const;

 private:
  static constexpr std::uint32_t kNoRank = UINT32_MAX;

  struct Slot {
    std::int32_t left = 0;
    std::int32_t right = 0;
    std::uint32_t rank = kNoRank;
  };

  std::size_t slot_of(std::int32_t left, std::int32_t right) const;
  std::uint32_t rank_at(const std::vector<Symbol>& word, std::int32_t position) const;
  template <class Queue>
  void merge_all(std::vector<Symbol>& word, Queue& queue) const;

  Order order_;
  std::vector<Slot> slots_;           // a hash table with linear probing, at most half full
  std::vector<std::int32_t> merged_;  // by rank
};

}  // namespace finetune
