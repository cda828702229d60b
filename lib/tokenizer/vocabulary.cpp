#include "tokenizer/vocabulary.hpp"

#include "core/error.hpp"

namespace finetune {

TokenId read_token_id(const JsonNode& node) {
  constexpr std::int64_t kMaxTokens = 1 << 24;
  if (node.count() >= kMaxTokens) node.fail(fmt::format("is {}, and ids must be below {}", node.count(), kMaxTokens));
  return static_cast<TokenId>(node.count());
}

Vocabulary::Vocabulary(const JsonNode& ids) {
  ids.for_each_member([&](const std::string& text, const JsonNode& value) {
    const TokenId id = read_token_id(value);
    if (id >= size()) tokens_.resize(static_cast<size_t>(id) + 1);
    tokens_[id] = &ids_.emplace(text, id).first->first;
  });
  if (tokens_.empty()) ids.fail("holds no tokens");
}

std::optional<TokenId> Vocabulary::find(std::string_view token) const {
  const auto found = ids_.find(token);
  if (found == ids_.end()) return std::nullopt;
  return found->second;
}

const std::string* Vocabulary::token(TokenId id) const { return id >= 0 && id < size() ? tokens_[id] : nullptr; }

}  // namespace finetune
