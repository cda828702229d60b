// The trainer follows an objective's weights and gives it the targets' scores.
#include <cmath>
#include <numeric>

#include "cpu/open.hpp"
#include "model/families/family.hpp"
#include "support/catch.hpp"
#include "support/scratch_folder.hpp"
#include "train/trainer.hpp"

namespace finetune {
namespace {

// Learns only the targets from the `first` on, at twice their weight, and notes the scores that it is given.
TargetWeights last_targets(size_t first, std::vector<float>& scores) {
  const auto each = [first, &scores](std::span<const float> log_probs) {
    scores.assign(log_probs.begin(), log_probs.end());
    std::vector<float> weights(first, 0);
    weights.resize(log_probs.size(), 2);
    return weights;
  };
  return {each, /*needs_scores=*/true};
}

StepTotals totals_of(const Architecture& model, const TargetWeights& weights, Shard shard, const TokenBatch& batch) {
  const auto device = cpu::open(1);
  SoloCommunicator peers;
  const Workload workload{.model = &model, .sequence_length = 12, .batch_size = 1};
  Trainer trainer(*device, peers, workload, {.shard = shard, .slice_tokens = 4}, {16 * kMiB, 0});
  InitialWeights initial(model, nullptr, nullptr);
  for (GroupId group = 0; group < std::ssize(model.groups); ++group) trainer.load(group, initial, {});
  trainer.accumulate(batch, {.weights = weights}, /*last=*/true);
  return trainer.finish_gradient();
}

TEST_CASE("weights of 0 and 2 give twice the gradient of masked labels, and the scores are the log-probabilities") {
  const Shard shard = GENERATE(Shard::none, Shard::weights);
  const test::ScratchFolder folder;
  write_file_atomically(folder.path() / "config.json",
                        R"({"model_type": "gpt2", "vocab_size": 400, "n_embd": 8, "n_head": 1, "n_layer": 2})");
  ModelSource source(folder.path());
  const Architecture model(read_spec(source), 12);
  const std::vector<TokenId> ids{5, 399, 7, 130, 9, 2, 260, 1, 1, 77, 300, 4};
  std::vector<TokenId> masked = ids;
  std::fill_n(masked.begin(), 6, -100);
  TokenBatch whole;
  TokenBatch ending;
  whole.add_row(ids, ids, 0);
  ending.add_row(ids, masked, 0);

  std::vector<float> scores;
  const StepTotals weighted = totals_of(model, last_targets(5, scores), shard, whole);
  const StepTotals plain = totals_of(model, {}, shard, ending);
  REQUIRE(scores.size() == 11);
  CHECK(weighted.gradient_squares == Approx(4 * plain.gradient_squares).epsilon(1e-5));
  CHECK(-std::reduce(scores.begin(), scores.end()) == Approx(weighted.loss).epsilon(1e-5));
  CHECK(-std::reduce(scores.begin() + 5, scores.end()) == Approx(plain.loss).epsilon(1e-5));
}

TEST_CASE("a temperature divides the whole logit, the head's bias included") {
  constexpr float kTemperature = 0.4F;
  const test::ScratchFolder folder;
  write_file_atomically(
      folder.path() / "config.json",
      R"({"model_type": "ctrl", "vocab_size": 50, "n_embd": 8, "n_head": 1, "n_layer": 1, "dff": 8})");
  ModelSource source(folder.path());
  Architecture model(read_spec(source), 4);
  for (TensorPart& part : model.groups[model.vectors].parts) {
    part.fill = Fill::uniform;
    part.spread = 1;
  }
  const auto device = cpu::open(1);
  SoloCommunicator peers;
  const Workload workload{.model = &model, .objective = {.has_reference = true}, .sequence_length = 4, .batch_size = 1};
  Trainer trainer(*device, peers, workload, {.slice_tokens = 4}, {16 * kMiB, 0});
  InitialWeights initial(model, nullptr, nullptr);
  for (GroupId group = 0; group < std::ssize(model.groups); ++group) {
    trainer.load(group, initial, {});
    trainer.load_reference(group, initial);
  }
  const std::vector<TokenId> ids{5, 49};
  std::vector<float> logits;
  trainer.generate(1, 4, Writing::together, [&](Decoder& decoder) {
    const Continuation one{0, std::span(ids).first(1)};
    logits = decoder.step({&one, 1}, {}, /*keep_logits=*/true).front().logits;
  });
  double sum = 0;
  for (const float logit : logits) sum += std::exp(logit / kTemperature);
  TokenBatch batch;
  batch.add_row(ids, ids, 0);
  CHECK(trainer.score_reference(batch, kTemperature).at(0) ==
        Approx(logits[49] / kTemperature - std::log(sum)).epsilon(1e-5));
}

}  // namespace
}  // namespace finetune
