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
    const std::vector<MicroBatch> leaders = split_batch(batch, split);
    std::vector<int32_t> slots;
    for (; split.rank < split.ranks; ++split.rank) {
      const std::vector<MicroBatch> micro_batches = split_batch(batch, split);
      REQUIRE(micro_batches.size() == leaders.size());
      for (size_t micro_batch = 0; micro_batch < micro_batches.size(); ++micro_batch) {
        REQUIRE(micro_batches[micro_batch].tokens.max_targets == leaders[micro_batch].tokens.max_targets);
        REQUIRE(std::ssize(micro_batches[micro_batch].tokens.targets) <= micro_batches[micro_batch].tokens.max_targets);
        for (const int32_t token : micro_batches[micro_batch].tokens.predictors)
          slots.push_back(micro_batches[micro_batch].tokens.slots[token]);
      }
    }
    std::sort(slots.begin(), slots.end());
    REQUIRE(std::ssize(slots) == count_targets(batch));
    REQUIRE(std::adjacent_find(slots.begin(), slots.end()) == slots.end());
  }
}

TEST_CASE("any dealing of pairs has each once and whole, within the planned size, and alike on every rank") {
  constexpr int64_t kLength = 6;
  const std::vector<TokenId> tokens(2 * kLength, 1);
  for (uint64_t seed = 0; seed < 300; ++seed) {
    const auto draw = [&](uint64_t index, uint64_t choices) {
      return static_cast<int>(derive_key(seed, index) % choices);
    };
    std::vector<Row> pairs;
    std::vector<bool> wanted;
    for (int index = 0; index <= draw(0, 12); ++index) {
      const int64_t first = 2 + draw(10 + index, kLength - 1);
      const std::span<const TokenId> both(tokens.data(),
                                          static_cast<size_t>(first + 2 + draw(30 + index, kLength - 1)));
      pairs.push_back({.ids = both, .labels = both, .second = first});
      wanted.push_back(draw(50 + index, 4) > 0);
    }
    BatchSplit split{0, 1 + draw(1, 4), 1 + draw(2, 3), 2 * kLength, draw(3, 2) == 1};
    const std::vector<MicroBatch> leaders = deal_rows(pairs, split, wanted);
    std::vector<bool> dealt(pairs.size());
    for (; split.rank < split.ranks; ++split.rank) {
      const std::vector<MicroBatch> micro_batches = deal_rows(pairs, split, wanted);
      REQUIRE(micro_batches.size() == leaders.size());
      for (size_t index = 0; index < leaders.size(); ++index) {
        const auto& [batch, rows] = micro_batches[index];
        REQUIRE(batch.max_targets == leaders[index].tokens.max_targets);
        REQUIRE(std::ssize(batch.ids) <= split.micro_batch_size * split.sequence_length);
        REQUIRE((split.packs || std::ssize(rows) <= split.micro_batch_size));
        REQUIRE(std::ranges::count(batch.positions, 0) == 2 * std::ssize(rows));
        for (const int64_t row : rows) {
          REQUIRE(!dealt[row]);
          dealt[row] = true;
        }
      }
    }
    REQUIRE(dealt == wanted);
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
