// GPT-2's byte-level BPE. Its files spell each byte as a printable character; in here words stay plain bytes.
#pragma once

#include <array>

#include "tokenizer/bpe/bpe.hpp"

namespace finetune {

// `use_regex` splits words from numbers and punctuation by GPT-2's pattern.
PreTokenizer byte_level_pre_tokenizer(bool add_prefix_space, bool use_regex);

void decode_byte_level(std::string& out, SpelledToken token, std::optional<SpelledToken> previous);

class ByteLevelBpe : public Bpe {
 public:
  ByteLevelBpe(Vocabulary tokens, BpeOptions options);

  void encode(std::string_view word, std::vector<TokenId>& ids) const override;
  std::optional<TokenId> unknown_token() const override;

 private:
  std::vector<Symbol> symbols_of(std::string_view word) const;

  std::array<std::optional<TokenId>, 256> byte_ids_;
};

}  // namespace finetune
