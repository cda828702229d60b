// Tokens such as <|endoftext|> that are found in the text before it is split into words.
#pragma once

#include <array>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <unordered_set>
#include <vector>

#include "formats/json_node.hpp"
#include "tokenizer/stages.hpp"

namespace finetune {

struct AddedToken {
  // From a string or an object. `special` holds unless the object says otherwise.
  static AddedToken read(const JsonNode& node, bool special);

  std::string content;
  bool special = true;
  bool normalized = false;   // sought in the normalised text, after the others have been taken out
  bool single_word = false;  // not next to a letter or a digit
  bool lstrip = false;       // takes the white space before it
  bool rstrip = false;       // and after it
};

class AddedTokenFinder {
 public:
  void add(const AddedToken& token, TokenId id);

  // Cuts `text` at the leftmost, longest tokens. Appends their ids, and calls `between` in turn for the rest.
  void split(std::string_view text, std::vector<TokenId>& ids,
             const std::function<void(std::string_view)>& between) const;
  // Whether, in some text, a token could span `seam`, end at it, or depend on what lies across it.
  bool may_touch(Seam seam) const;

 private:
  struct Entry {
    AddedToken token;
    TokenId id;
  };
  struct TrieNode {
    std::map<char, size_t> children;
    std::optional<size_t> entry;
  };

  const Entry* longest_prefix(std::string_view text) const;

  std::vector<Entry> entries_;
  std::vector<TrieNode> trie_{1};
  std::array<bool, 256> is_first_byte_{};
  std::unordered_set<std::uint64_t> inner_pairs_;
  std::unordered_set<char32_t> last_characters_;
  std::unordered_set<char32_t> first_characters_of_words_;
  bool strips_space_ = false;
};

}  // namespace finetune
