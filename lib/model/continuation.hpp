// How generation drives a model. Both forms keep the first `kept` tokens of a text in the KV cache, and append `ids`.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "tokenizer/tokenizer.hpp"

namespace finetune {

// What is done to the logits before a token is chosen. The tokens lie in the vocabulary, and none is listed twice.
struct TokenPenalties {
  std::vector<TokenId> repeated;
  float repetition_penalty = 1;
  std::vector<TokenId> banned;
};

// Returns the logits of the next token.
using Continuation = std::function<std::vector<float>(int64_t kept, std::span<const TokenId> ids)>;
// Returns the likeliest next token, which is chosen on the device.
using GreedyContinuation = std::function<TokenId(int64_t kept, std::span<const TokenId> ids, const TokenPenalties&)>;

}  // namespace finetune
