// One rank's part of a batch of sequences.
#pragma once

#include "data/batches.hpp"
#include "model/layers/token_batch.hpp"

namespace finetune {

struct BatchSplit {
  int rank = 0;
  int ranks = 1;
  int64_t micro_batch_size = 1;
  int64_t sequence_length = 0;
};

// Every rank gets the same number of micro-batches, because they may communicate in each. Some may be empty.
std::vector<TokenBatch> split_batch(std::span<const Sequence> batch, const BatchSplit& split);

int64_t count_targets(std::span<const Sequence> batch);

}  // namespace finetune
