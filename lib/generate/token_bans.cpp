#include "generate/token_bans.hpp"

#include <algorithm>

namespace finetune {

std::vector<TokenId> TokenBans::after(std::span<const TokenId> text, std::int64_t written,
                                      std::span<const TokenId> end_tokens) const {
  std::vector<TokenId> banned;
  const auto ban = [&](TokenId id) { banned.push_back(id); };
  const auto keep_from_completing = [&](std::span<const TokenId> sequence) {
    const size_t start = sequence.size() - 1;
    if (start <= text.size() && std::ranges::equal(sequence.first(start), text.last(start))) ban(sequence.back());
  };
  std::ranges::for_each(always, ban);
  if (written == 0) std::ranges::for_each(at_first, ban);
  if (written < min_new_tokens || std::ssize(text) < min_length) std::ranges::for_each(end_tokens, ban);
  for (const std::vector<TokenId>& sequence : sequences) keep_from_completing(sequence);
  for (std::int64_t at = 0; repeated_ngram > 0 && at + repeated_ngram <= std::ssize(text); ++at) {
    keep_from_completing(text.subspan(at, repeated_ngram));
  }
  return banned;
}

}  // namespace finetune
