// Chooses the next token. The steps come in transformers' order: penalty, temperature, top-k, top-p, min-p.
#pragma once

#include <optional>
#include <unordered_set>
#include <vector>

#include "core/dtype.hpp"
#include "model/continuation.hpp"

namespace finetune {

struct SamplingOptions {
  double temperature = 0.8;  // 0 is greedy
  int64_t top_k = 0;         // 0 is off
  double top_p = 1;
  double min_p = 0;  // as a share of the likeliest token's probability
  double repetition_penalty = 1;
  uint64_t seed = 0;
  std::optional<TokenId> unpenalised;
  std::optional<TokenId> banned;
};

class Sampler {
 public:
  explicit Sampler(const SamplingOptions& options) : options_(options) {}

  // Makes `id` subject to the repetition penalty.
  void observe(TokenId id);
  // Those for the next token. `banned` may hold any ids.
  TokenPenalties penalties(std::vector<TokenId> banned, int64_t vocab_size) const;
  TokenId choose(std::vector<float> logits, const TokenPenalties& penalties);

 private:
  SamplingOptions options_;
  std::unordered_set<TokenId> seen_;
  uint64_t draws_ = 0;
};

}  // namespace finetune
