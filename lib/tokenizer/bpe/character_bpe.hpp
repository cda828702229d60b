// BPE on characters with bytes to fall back on, which is what a SentencePiece model becomes in tokenizer.json.
#pragma once

#include <array>
#include <unordered_map>
#include <unordered_set>

#include "tokenizer/bpe/bpe.hpp"

namespace finetune {

// The byte that a token such as <0x0A> stands for.
std::optional<unsigned char> fallback_byte(std::string_view token);

class CharacterBpe : public Bpe {
 public:
  CharacterBpe(Vocabulary tokens, BpeOptions options);

  bool add_merge(std::string_view left, std::string_view right) override;
  void encode(std::string_view word, std::vector<TokenId>& ids) const override;
  std::optional<TokenId> unknown_token() const override;

  // These tokenizers make one word of a whole text. This last pre-tokeniser divides it where no merge can cross,
  // which changes no id and keeps words short enough to cache. It refers to this model.
  PreTokenizer divider() const;

 private:
  bool append_bytes(std::string_view character, std::vector<Symbol>& symbols) const;
  bool can_divide(char32_t before, char32_t after) const;
  void divide(std::string_view text, const WordSink& sink) const;
  void divide_everywhere(std::string_view text, const WordSink& sink) const;

  std::unordered_map<char32_t, TokenId> character_ids_;
  std::array<std::optional<TokenId>, 256> byte_ids_;
  bool has_every_byte_ = false;
  bool merges_bytes_ = false;
  std::unordered_set<std::uint64_t> joined_;  // the pairs of characters that meet in some merge
};

}  // namespace finetune
