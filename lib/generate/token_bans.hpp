// The tokens that may not come next, as transformers' logits processors rule them out.
#pragma once

#include <span>
#include <vector>

#include "tokenizer/tokenizer.hpp"

namespace finetune {

struct TokenBans {
  std::vector<TokenId> always;
  std::vector<TokenId> at_first;
  std::vector<std::vector<TokenId>> sequences;  // none is empty
  std::int64_t repeated_ngram = 0;              // the size of those that may not occur twice; 0 is off
  // No end token comes before these. The second counts the prompt too.
  std::int64_t min_new_tokens = 0;
  std::int64_t min_length = 0;

  // `text` is the prompt and then the `written` new tokens.
  std::vector<TokenId> after(std::span<const TokenId> text, std::int64_t written,
                             std::span<const TokenId> end_tokens) const;
};

}  // namespace finetune
