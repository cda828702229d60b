// The parts of a training step that need no model.
#include <algorithm>

#include "core/random.hpp"
#include "support/catch.hpp"
#include "train/micro_batches.hpp"
#include "train/schedule.hpp"

namespace finetune {
namespace {

TEST_CASE("any split of a batch has each target once, and the same micro-batches on every rank") {
  const std::vector<TokenId> tokens(9, 1);
  for (uint64_t seed = 0; seed < 200; ++seed) {
    const auto draw = [&](uint64_t index, uint64_t choices) {
      return static_cast<int>(derive_key(seed, index) % choices);
    };
    std::vector<Sequence> batch;
    for (int index = 0; index <= draw(0, 10); ++index) {
      const std::span<const TokenId> row(tokens.data(), static_cast<size_t>(draw(10 + index, 5)));
      batch.push_back({{row, row}, {row, row}});
    }
    BatchSplit split{0, 1 + draw(1, 4), 1 + draw(2, 3), 9};
    const std::vector<TokenBatch> leaders = split_batch(batch, split);
    std::vector<int32_t> slots;
    for (; split.rank < split.ranks; ++split.rank) {
      const std::vector<TokenBatch> micro_batches = split_batch(batch, split);
      REQUIRE(micro_batches.size() == leaders.size());
      for (size_t micro_batch = 0; micro_batch < micro_batches.size(); ++micro_batch) {
        REQUIRE(micro_batches[micro_batch].max_targets == leaders[micro_batch].max_targets);
        REQUIRE(std::ssize(micro_batches[micro_batch].targets) <= micro_batches[micro_batch].max_targets);
        for (const int32_t token : micro_batches[micro_batch].predictors)
          slots.push_back(micro_batches[micro_batch].slots[token]);
      }
    }
    std::sort(slots.begin(), slots.end());
    REQUIRE(std::ssize(slots) == count_targets(batch));
    REQUIRE(std::adjacent_find(slots.begin(), slots.end()) == slots.end());
  }
}

TEST_CASE("the loss scale halves down to 1, and doubles after 2,000 good steps") {
  LossScale scale(DType::f16, 4);
  CHECK((scale.back_off() && scale.back_off() && !scale.back_off()));
  for (int step = 1; step < 2000; ++step) scale.note_good_step();
  CHECK(scale.value() == 1);
  scale.note_good_step();
  CHECK(scale.value() == 2);
  CHECK(LossScale(DType::bf16, 4).value() == 1);
}

}  // namespace
}  // namespace finetune
