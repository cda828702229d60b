// One rank's part of a batch of sequences.
#pragma once

#include "data/batches.hpp"
#include "model/layers/token_batch.hpp"

namespace finetune {

struct BatchSplit {
  int rank = 0;
  int ranks = 1;
  int64_t micro_batch_size = 1;
  int64_t sequence_length = 0;  // with both texts of a pair
  bool packs = false;           // for `deal_rows`: a micro-batch takes more rows if they are short
};

struct MicroBatch {
  TokenBatch tokens;
  std::vector<int64_t> rows = {};  // from `deal_rows`: their places in the batch
};

// Every rank gets the same number of micro-batches, because they may communicate in each. Some may be empty.
std::vector<MicroBatch> split_batch(std::span<const Sequence> batch, const BatchSplit& split);

// The same for pairs and answers, which the objective weighs one by one. A row stays whole. With `wanted`, only the
// rows that it marks are taken, which changes no other's dropout.
std::vector<MicroBatch> deal_rows(std::span<const Row> rows, const BatchSplit& split,
                                  const std::vector<bool>& wanted = {});

std::vector<Row> rows_of(std::span<const Sequence> batch);
int64_t count_targets(std::span<const Sequence> batch);

}  // namespace finetune
