#include "tokenizer/bpe/byte_level.hpp"

#include <algorithm>

#include "tokenizer/word_splitting.hpp"
#include "unicode/utf8.hpp"

namespace finetune {
namespace {

// A byte that prints in Latin-1 stands for itself. The other 68 take the characters from U+0100 on.
struct Alphabet {
  constexpr Alphabet() {
    byte_of.fill(-1);
    char32_t spare = 0x100;
    for (int byte = 0; byte < 256; ++byte) {
      const bool prints = (byte > ' ' && byte < 0x7f) || (byte > 0xa0 && byte != 0xad);
      character_of[byte] = prints ? byte : spare++;
      byte_of[character_of[byte]] = byte;
    }
  }

  std::array<char32_t, 256> character_of{};
  std::array<int, 256 + 68> byte_of{};
};

constexpr Alphabet kAlphabet;

std::string spell(std::string_view bytes) {
  std::string spelled;
  for (const unsigned char byte : bytes) spelled += to_utf8(kAlphabet.character_of[byte]);
  return spelled;
}

std::optional<std::string> bytes_spelled_by(std::string_view token) {
  std::string bytes;
  for (size_t offset = 0; offset < token.size();) {
    const char32_t character = next_character(token, offset);
    if (character >= kAlphabet.byte_of.size() || kAlphabet.byte_of[character] < 0) return std::nullopt;
    bytes += static_cast<char>(kAlphabet.byte_of[character]);
  }
  return bytes;
}

}  // namespace

PreTokenizer byte_level_pre_tokenizer(bool add_prefix_space, bool use_regex) {
  PreTokenizer step{.split = [](std::string_view text, Start /*start*/, const WordSink& sink) { sink(text); },
                    .splits_at = [](Seam /*seam*/) { return false; }};
  if (use_regex) step = pattern_pre_tokenizer(kGpt2Pattern);
  if (!add_prefix_space) return step;
  step.adds_prefix = true;
  step.split = [split = step.split](std::string_view text, Start start, const WordSink& sink) {
    std::string prefixed;
    if (start != Start::cut && !text.starts_with(' ')) text = prefixed.append(" ").append(text);
    split(text, start, sink);
  };
  return step;
}

void decode_byte_level(std::string& out, SpelledToken token, std::optional<SpelledToken> /*previous*/) {
  const std::optional<std::string> bytes = token.is_added ? std::nullopt : bytes_spelled_by(token.text);
  out += bytes ? std::string_view(*bytes) : token.text;
}

ByteLevelBpe::ByteLevelBpe(Vocabulary tokens, BpeOptions options) : Bpe(std::move(tokens), std::move(options)) {
  for (size_t byte = 0; byte < 256; ++byte) byte_ids_[byte] = vocabulary().find(to_utf8(kAlphabet.character_of[byte]));
}

std::vector<Symbol> ByteLevelBpe::symbols_of(std::string_view word) const {
  std::vector<Symbol> symbols;
  symbols.reserve(word.size());
  bool after_unknown = false;
  for (const unsigned char byte : word) {
    if (byte_ids_[byte]) {
      symbols.push_back({*byte_ids_[byte]});
    } else if (!unknown()) {
      leave_out(byte);
    } else if (!after_unknown || !options().fuse_unknown) {
      symbols.push_back({*unknown()});
    }
    after_unknown = !byte_ids_[byte];
  }
  return symbols;
}

void ByteLevelBpe::encode(std::string_view word, std::vector<TokenId>& ids) const {
  if (const auto whole = options().ignore_merges ? vocabulary().find(spell(word)) : std::nullopt) {
    ids.push_back(*whole);
    return;
  }
  merge(symbols_of(word), ids);
}

std::optional<TokenId> ByteLevelBpe::unknown_token() const {
  const bool spells_everything = std::find(byte_ids_.begin(), byte_ids_.end(), std::nullopt) == byte_ids_.end();
  return spells_everything ? std::nullopt : unknown();
}

}  // namespace finetune
