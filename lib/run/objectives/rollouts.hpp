// Samples answers from the weights that are being trained, and has them rewarded.
#pragma once

#include "generate/generator.hpp"
#include "run/objectives/objective.hpp"
#include "run/objectives/rewards.hpp"

namespace finetune {

struct Rollout {
  std::vector<TokenId> ids;  // with the end token, unless it was cut off
  bool is_cut_off = false;
  double reward = 0;
};

class Rollouts {
 public:
  explicit Rollouts(const ObjectiveContext& context);

  // `each` for every prompt, one prompt after another, and the same on every rank. Their random numbers follow from
  // `seed` and their places. Nothing if the run is to stop.
  std::optional<std::vector<Rollout>> sample(std::span<const Row> prompts, int64_t each, uint64_t seed);

  std::string text_of(const Row& prompt);
  std::string text_of(const Row& prompt, const Rollout& answer);

 private:
  std::optional<std::vector<Rollout>> write(std::span<const Row> prompts, int64_t each, uint64_t seed);
  bool reward(std::span<const Row> prompts, std::span<Rollout> answers);

  ObjectiveContext context_;
  ModelTokens tokens_;
  GenerationOptions options_;
  std::optional<Rewards> rewards_;  // on the leader
};

}  // namespace finetune
