#include "tokenizer/bpe/character_bpe.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <utility>

#include "tokenizer/metaspace.hpp"
#include "unicode/utf8.hpp"

namespace finetune {
namespace {

// Up to this many bytes, merging a word whole is quicker than looking for places to divide it.
constexpr size_t kShortWord = 64;

}  // namespace

std::optional<unsigned char> fallback_byte(std::string_view token) {
  if (token.size() != 6 || !token.starts_with("<0x") || !token.ends_with('>')) return std::nullopt;
  unsigned char byte = 0;
  if (std::from_chars(&token[3], &token[5], byte, 16).ptr != &token[5]) return std::nullopt;
  return byte;
}

CharacterBpe::CharacterBpe(Vocabulary tokens, BpeOptions options) : Bpe(std::move(tokens), std::move(options)) {
  for (TokenId id = 0; id < vocabulary().size(); ++id) {
    const std::string* token = vocabulary().token(id);
    if (token == nullptr || token->empty()) continue;
    size_t end = 0;
    const char32_t character = next_character(*token, end);
    if (end == token->size()) character_ids_[character] = id;
  }
  if (!this->options().byte_fallback) return;
  has_every_byte_ = true;
  for (char32_t byte = 0; byte < 256; ++byte) {
    byte_ids_[byte] = vocabulary().find(fmt::format("<0x{:02X}>", uint32_t{byte}));
    // Gemma 2 has the tab in place of its byte.
    has_every_byte_ = has_every_byte_ && (byte_ids_[byte] || (byte < 0x80 && character_ids_.contains(byte)));
  }
}

bool CharacterBpe::add_merge(std::string_view left, std::string_view right) {
  if (left.empty() || right.empty() || !Bpe::add_merge(left, right)) return false;
  size_t end = left.size();
  size_t start = 0;
  joined_.insert(character_pair(previous_character(left, end), next_character(right, start)));
  merges_bytes_ = merges_bytes_ || fallback_byte(left) || fallback_byte(right);
  return true;
}

bool CharacterBpe::append_bytes(std::string_view character, std::vector<Symbol>& symbols) const {
  const auto has_token = [&](unsigned char byte) { return byte_ids_[byte].has_value(); };
  if (!std::all_of(character.begin(), character.end(), has_token)) return false;
  for (const unsigned char byte : character) symbols.push_back({*byte_ids_[byte]});
  return true;
}

void CharacterBpe::encode(std::string_view word, std::vector<TokenId>& ids) const {
  std::vector<Symbol> symbols;
  symbols.reserve(word.size());
  // As in the tokenizers library, an unknown token waits for the next known character, and bytes overtake it.
  bool unknown_waits = false;
  const auto release_unknown = [&] {
    if (std::exchange(unknown_waits, false)) symbols.push_back({*unknown()});
  };
  for (size_t offset = 0; offset < word.size();) {
    const size_t start = offset;
    if (const auto known = character_ids_.find(next_character(word, offset)); known != character_ids_.end()) {
      release_unknown();
      symbols.push_back({known->second});
    } else if (!append_bytes(word.substr(start, offset - start), symbols)) {
      if (!unknown()) leave_out(word[start]);
      if (!options().fuse_unknown) release_unknown();
      unknown_waits = unknown().has_value();
    }
  }
  release_unknown();
  merge(std::move(symbols), ids);
}

std::optional<TokenId> CharacterBpe::unknown_token() const { return has_every_byte_ ? std::nullopt : unknown(); }

bool CharacterBpe::can_divide(char32_t before, char32_t after) const {
  if (joined_.contains(character_pair(before, after))) return false;
  // A character outside the vocabulary may vanish, fuse with the next or merge as bytes.
  return (has_every_byte_ && !merges_bytes_) || (character_ids_.contains(before) && character_ids_.contains(after));
}

void CharacterBpe::divide_everywhere(std::string_view text, const WordSink& sink) const {
  size_t done = 0;
  size_t offset = 0;
  for (char32_t before = next_character(text, offset); offset < text.size();) {
    const size_t here = offset;
    const char32_t after = next_character(text, offset);
    if (can_divide(std::exchange(before, after), after)) {
      sink(text.substr(done, here - done));
      done = here;
    }
  }
  sink(text.substr(done));
}

void CharacterBpe::divide(std::string_view text, const WordSink& sink) const {
  const auto emit = [&](std::string_view word) {
    word.size() <= kShortWord ? sink(word) : divide_everywhere(word, sink);
  };
  size_t done = 0;
  for (size_t at = text.find(kSpaceSign, 1); at != std::string_view::npos; at = text.find(kSpaceSign, at + 1)) {
    if (size_t offset = at; can_divide(previous_character(text, offset), kSpaceSignCharacter)) {
      emit(text.substr(done, at - done));
      done = at;
    }
  }
  emit(text.substr(done));
}

PreTokenizer CharacterBpe::divider() const {
  return {.split = [this](std::string_view text, Start /*start*/, const WordSink& sink) { divide(text, sink); },
          .splits_at = [this](Seam seam) { return can_divide(seam.before, seam.after); }};
}

}  // namespace finetune
