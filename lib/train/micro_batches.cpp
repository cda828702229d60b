#include "train/micro_batches.hpp"

#include <algorithm>
#include <utility>

namespace finetune {

int64_t count_targets(std::span<const Sequence> batch) {
  int64_t targets = 0;
  for (const Sequence& sequence : batch) {
    for (const Row& row : sequence) targets += row.targets();
  }
  return targets;
}

// Sequences go to the ranks round-robin, so the ranks' shares differ by at most one in every micro-batch.
std::vector<MicroBatch> split_batch(std::span<const Sequence> batch, const BatchSplit& split) {
  const int64_t per_micro_step = split.ranks * split.micro_batch_size;
  std::vector<MicroBatch> micro_batches;
  for (int64_t first = 0; first < std::ssize(batch); first += per_micro_step) {
    TokenBatch& own = micro_batches.emplace_back().tokens;
    std::vector<int64_t> targets(static_cast<size_t>(split.ranks));
    for (int64_t index = first; index < std::min(first + per_micro_step, std::ssize(batch)); ++index) {
      const int64_t rank = index % split.ranks;
      int64_t slot = index * split.sequence_length;
      for (const Row& row : batch[index]) {
        const int64_t row_targets = row.targets();
        targets[rank] += row_targets;
        if (rank == split.rank && row_targets > 0) own.add_row(row.ids, row.labels, slot);
        slot += row.size();
      }
    }
    own.max_targets = *std::max_element(targets.begin(), targets.end());
  }
  return micro_batches;
}

// Each row goes to the rank that has the fewest tokens so far.
std::vector<MicroBatch> deal_rows(std::span<const Row> rows, const BatchSplit& split, const std::vector<bool>& wanted) {
  struct Share {
    int64_t all_tokens = 0;
    size_t micro_batch = 0;
    // Of that micro-batch.
    int64_t rows = 0, tokens = 0, targets = 0;
  };
  std::vector<Share> shares(static_cast<size_t>(split.ranks));
  std::vector<MicroBatch> micro_batches(1);
  for (int64_t index = 0; index < std::ssize(rows); ++index) {
    if (!wanted.empty() && !wanted[index]) continue;
    const Row& row = rows[index];
    Share& share = *std::ranges::min_element(shares, {}, &Share::all_tokens);
    if (split.packs ? share.tokens + row.size() > split.micro_batch_size * split.sequence_length
                    : share.rows == split.micro_batch_size) {
      share = {share.all_tokens, share.micro_batch + 1};
    }
    share.all_tokens += row.size();
    share.rows += 1;
    share.tokens += row.size();
    share.targets += row.targets();
    if (share.micro_batch == micro_batches.size()) micro_batches.emplace_back();
    MicroBatch& own = micro_batches[share.micro_batch];
    own.tokens.max_targets = std::max(own.tokens.max_targets, share.targets);
    if (&share != &shares[split.rank]) continue;
    own.rows.push_back(index);
    int64_t slot = index * split.sequence_length;
    for (const Row& text : row.texts())
      own.tokens.add_row(text.ids, text.labels, std::exchange(slot, slot + text.size()));
  }
  return micro_batches;
}

std::vector<Row> rows_of(std::span<const Sequence> batch) {
  std::vector<Row> rows;
  for (const Sequence& sequence : batch) rows.insert(rows.end(), sequence.begin(), sequence.end());
  return rows;
}

}  // namespace finetune
