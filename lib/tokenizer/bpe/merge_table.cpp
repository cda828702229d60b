#include "tokenizer/bpe/merge_table.hpp"

#include <algorithm>
#include <functional>
#include <map>
#include <queue>

#include "core/error.hpp"
#include "core/random.hpp"

namespace finetune {
namespace {

constexpr size_t kLongWord = 4096;

// A pair that could merge. It may have gone by the time its turn comes.
struct Candidate {
  std::uint32_t rank;
  std::int32_t position;

  bool operator>(const Candidate& other) const {
    return rank != other.rank ? rank > other.rank : position > other.position;
  }
};

using CandidateHeap = std::priority_queue<Candidate, std::vector<Candidate>, std::greater<>>;

// The same order as CandidateHeap. One heap over a word of megabytes misses the cache at every level, whereas each
// rank's list is sorted once and read straight through.
class CandidatesByRank {
 public:
  bool empty() const { return lists_.empty(); }

  void push(Candidate candidate) {
    auto& [positions, sorted] = lists_[candidate.rank];
    // Once a list is being worked through, new pairs arise only near its leftmost, so inserting moves little.
    const auto place = sorted
                           ? std::upper_bound(positions.begin(), positions.end(), candidate.position, std::greater<>())
                           : positions.end();
    positions.insert(place, candidate.position);
  }

  Candidate top() {
    auto& [rank, list] = *lists_.begin();
    if (!std::exchange(list.sorted, true)) std::sort(list.positions.begin(), list.positions.end(), std::greater<>());
    return {rank, list.positions.back()};
  }

  // Removes what `top` just returned.
  void pop() {
    std::vector<std::int32_t>& positions = lists_.begin()->second.positions;
    positions.pop_back();
    if (positions.empty()) lists_.erase(lists_.begin());
  }

 private:
  struct List {
    std::vector<std::int32_t> positions;
    bool sorted = false;  // from right to left
  };

  std::map<std::uint32_t, List> lists_;
};

}  // namespace

size_t MergeTable::slot_of(std::int32_t left, std::int32_t right) const {
  const size_t mask = slots_.size() - 1;
  size_t index = derive_key(static_cast<std::uint64_t>(left), static_cast<std::uint64_t>(right)) & mask;
  while (slots_[index].rank != kNoRank && (slots_[index].left != left || slots_[index].right != right)) {
    index = (index + 1) & mask;
  }
  return index;
}

void MergeTable::add(std::int32_t left, std::int32_t right, std::int32_t merged) {
  if (2 * merged_.size() >= slots_.size()) {
    const std::vector<Slot> old = std::exchange(slots_, std::vector<Slot>(2 * slots_.size()));
    for (const Slot& slot : old) {
      if (slot.rank != kNoRank) slots_[slot_of(slot.left, slot.right)] = slot;
    }
  }
  slots_[slot_of(left, right)] = {left, right, narrow<std::uint32_t>(merged_.size())};
  merged_.push_back(merged);
}

std::uint32_t MergeTable::rank_at(const std::vector<Symbol>& word, std::int32_t position) const {
  if (position < 0 || word[position].id < 0 || word[position].next == std::ssize(word)) return kNoRank;
  return slots_[slot_of(word[position].id, word[word[position].next].id)].rank;
}

template <class Queue>
void MergeTable::merge_all(std::vector<Symbol>& word, Queue& queue) const {
  const auto consider = [&](std::int32_t position) {
    if (const std::uint32_t rank = rank_at(word, position); rank != kNoRank) queue.push({rank, position});
  };
  for (std::int32_t position = 0; position < std::ssize(word); ++position) consider(position);

  std::vector<std::int32_t> changed;
  while (!queue.empty()) {
    const auto [rank, position] = Candidate(queue.top());
    queue.pop();
    if (rank_at(word, position) == rank) {
      Symbol& left = word[position];
      Symbol& right = word[left.next];
      left.id = merged_[rank];
      left.next = right.next;
      right.id = -1;
      if (left.next < std::ssize(word)) word[left.next].previous = position;
      changed.push_back(left.previous);
      changed.push_back(position);
    }
    if (order_ == Order::round_by_round && !queue.empty() && queue.top().rank == rank) continue;
    for (const std::int32_t neighbour : changed) consider(neighbour);
    changed.clear();
  }
}

void MergeTable::apply(std::vector<Symbol>& word) const {
  if (!std::in_range<std::int32_t>(word.size())) {
    throw InputError("the text has a word of more than 2 GiB, which cannot be tokenized; break it into lines");
  }
  for (std::int32_t position = 0; position < std::ssize(word); ++position) {
    word[position].previous = position - 1;
    word[position].next = position + 1;
  }
  if (word.size() < kLongWord) {
    CandidateHeap queue;
    merge_all(word, queue);
  } else {
    CandidatesByRank queue;
    merge_all(word, queue);
  }
}

}  // namespace finetune
