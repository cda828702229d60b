#include "train/micro_batches.hpp"

#include <algorithm>

namespace finetune {

int64_t count_targets(std::span<const Sequence> batch) {
  int64_t targets = 0;
  for (const Sequence& sequence : batch) {
    for (const Row& row : sequence) targets += row.targets();
  }
  return targets;
}

// Sequences go to the ranks round-robin, so the ranks' shares differ by at most one in every micro-batch.
std::vector<TokenBatch> split_batch(std::span<const Sequence> batch, const BatchSplit& split) {
  const int64_t per_micro_step = split.ranks * split.micro_batch_size;
  std::vector<TokenBatch> micro_batches;
  for (int64_t first = 0; first < std::ssize(batch); first += per_micro_step) {
    TokenBatch& own = micro_batches.emplace_back();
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

}  // namespace finetune
