// The parts of training and generation that need no model.
#include <algorithm>
#include <array>
#include <cmath>

#include "core/random.hpp"
#include "generate/sampler.hpp"
#include "generate/stop_filter.hpp"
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

TEST_CASE("sampling draws in proportion to what temperature, top-k and top-p leave") {
  struct Case {
    SamplingOptions options;
    std::array<double, 4> weights;
  };
  const Case given = GENERATE(
      Case{{.temperature = 1}, {1, 4, 2, 3}}, Case{{.temperature = 0.5}, {1, 16, 4, 9}},
      Case{{.temperature = 1, .top_k = 2}, {0, 4, 0, 3}}, Case{{.temperature = 1, .top_p = 0.75}, {0, 4, 2, 3}},
      Case{{.temperature = 1, .banned = 1}, {1, 0, 2, 3}}, Case{{.temperature = 0}, {0, 1, 0, 0}});
  constexpr int kDraws = 10000;
  Sampler sampler(given.options);
  std::array<double, 4> shares{};
  for (int draw = 0; draw < kDraws; ++draw)
    shares.at(sampler.choose({0, std::log(4.0F), std::log(2.0F), std::log(3.0F)})) += 1.0 / kDraws;
  const double total = given.weights[0] + given.weights[1] + given.weights[2] + given.weights[3];
  for (size_t id = 0; id < shares.size(); ++id) {
    // Four standard deviations at most, and none for a token that was ruled out.
    CHECK(shares[id] == Approx(given.weights[id] / total).margin(given.weights[id] == 0 ? 0 : 0.02));
  }
}

TEST_CASE("a stop string is found however the text is cut") {
  const std::string text = "one ## two #### three";
  for (size_t piece = 1; piece <= text.size(); ++piece) {
    StopFilter filter({"three", "###"});
    std::string out;
    for (size_t at = 0; at < text.size(); at += piece) out += filter.push(text.substr(at, piece));
    CHECK(out + filter.finish() == "one ## two ");
    CHECK(filter.stopped());
  }
}

}  // namespace
}  // namespace finetune
