#include "tokenizer/added_tokens.hpp"

#include <utility>

#include "unicode/unicode.hpp"
#include "unicode/utf8.hpp"

namespace finetune {
namespace {

bool touches_word(std::string_view text, size_t start, size_t end) {
  return (start > 0 && is_word_character(previous_character(text, start))) ||
         (end < text.size() && is_word_character(next_character(text, end)));
}

std::string_view without_trailing_space(std::string_view text) {
  for (size_t offset = text.size(); offset > 0 && is_white_space(previous_character(text, offset));) {
    text = text.substr(0, offset);
  }
  return text;
}

size_t skip_space(std::string_view text, size_t start) {
  for (size_t offset = start; offset < text.size() && is_white_space(next_character(text, offset));) start = offset;
  return start;
}

}  // namespace

AddedToken AddedToken::read(const JsonNode& node, bool special) {
  if (node.is_text()) return {.content = node.text(), .special = special, .normalized = !special};
  special = node.flag_or("special", special);
  return {.content = node.at("content").text(),
          .special = special,
          .normalized = node.flag_or("normalized", !special),
          .single_word = node.flag_or("single_word", false),
          .lstrip = node.flag_or("lstrip", false),
          .rstrip = node.flag_or("rstrip", false)};
}

void AddedTokenFinder::add(const AddedToken& token, TokenId id) {
  if (token.content.empty()) return;
  size_t node = 0;
  for (const char byte : token.content) {
    node = trie_[node].children.try_emplace(byte, trie_.size()).first->second;
    if (node == trie_.size()) trie_.emplace_back();
  }
  trie_[node].entry = entries_.size();
  entries_.push_back({token, id});
  is_first_byte_[static_cast<unsigned char>(token.content[0])] = true;

  size_t offset = 0;
  char32_t character = next_character(token.content, offset);
  if (token.single_word) first_characters_of_words_.insert(character);
  while (offset < token.content.size()) {
    const char32_t before = std::exchange(character, next_character(token.content, offset));
    inner_pairs_.insert(character_pair(before, character));
  }
  last_characters_.insert(character);
  strips_space_ = strips_space_ || token.lstrip || token.rstrip;
}

bool AddedTokenFinder::may_touch(Seam seam) const {
  return inner_pairs_.contains(character_pair(seam.before, seam.after)) || last_characters_.contains(seam.before) ||
         first_characters_of_words_.contains(seam.after) || (strips_space_ && is_white_space(seam.before));
}

const AddedTokenFinder::Entry* AddedTokenFinder::longest_prefix(std::string_view text) const {
  const Entry* longest = nullptr;
  const TrieNode* node = trie_.data();
  for (const char byte : text) {
    const auto child = node->children.find(byte);
    if (child == node->children.end()) break;
    node = &trie_[child->second];
    if (node->entry) longest = &entries_[*node->entry];
  }
  return longest;
}

void AddedTokenFinder::split(std::string_view text, std::vector<TokenId>& ids,
                             const std::function<void(std::string_view)>& between) const {
  size_t done = 0;
  for (size_t offset = 0; offset < text.size() && !entries_.empty();) {
    const size_t start = offset++;
    if (!is_first_byte_[static_cast<unsigned char>(text[start])]) continue;
    const Entry* found = longest_prefix(text.substr(start));
    if (found == nullptr) continue;
    const AddedToken& token = found->token;
    offset = start + token.content.size();
    if (token.single_word && touches_word(text, start, offset)) continue;
    // A token made of white space may lie within what the one before has stripped.
    std::string_view before = start > done ? text.substr(done, start - done) : "";
    if (token.lstrip) before = without_trailing_space(before);
    if (!before.empty()) between(before);
    ids.push_back(found->id);
    done = token.rstrip ? skip_space(text, std::max(offset, done)) : offset;
  }
  if (done < text.size()) between(text.substr(done));
}

}  // namespace finetune
