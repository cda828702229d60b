// A model's tokens, spelled as its files spell them, and their ids.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "formats/json_node.hpp"
#include "tokenizer/tokenizer.hpp"

namespace finetune {

// Lets a map of strings be searched with a view.
struct TextHash {
  using is_transparent = void;
  size_t operator()(std::string_view text) const { return std::hash<std::string_view>()(text); }
};

using IdsByText = std::unordered_map<std::string, TokenId, TextHash, std::equal_to<>>;

// Refuses an id far beyond any real vocabulary, since tables are sized by it.
TokenId read_token_id(const JsonNode& node);

class Vocabulary {
 public:
  // From an object that maps tokens to ids.
  explicit Vocabulary(const JsonNode& ids);
  Vocabulary(Vocabulary&&) = default;

  std::optional<TokenId> find(std::string_view token) const;
  // Null for an id that no token has.
  const std::string* token(TokenId id) const;
  // One more than the largest id.
  TokenId size() const { return static_cast<TokenId>(tokens_.size()); }

 private:
  IdsByText ids_;
  std::vector<const std::string*> tokens_;  // the keys of `ids_`
};

}  // namespace finetune
