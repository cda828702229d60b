// Repeats the rows of some entries, so that each entry has the share of an epoch that its weight gives it.
#pragma once

#include "data/batches.hpp"

namespace finetune {

struct MixturePart {
  std::string name;
  double weight = 1;
  int64_t rows = 0;  // they follow those of the part before
};

// How many rows each part gives to an epoch, which is just long enough to hold every row once. A part with no rows, and
// weights that would make an epoch absurdly long, are InputErrors.
std::vector<int64_t> rows_in_epoch(const std::vector<MixturePart>& parts);

struct Mixture {
  Order order;
  std::vector<std::string> shares;  // a line about each part
};

// The rows that are not `withheld`, which ascend. Without a key, each part follows the one before.
Mixture mix_rows(const std::vector<MixturePart>& parts, const std::vector<int64_t>& withheld,
                 std::optional<uint64_t> shuffle_key);

}  // namespace finetune
