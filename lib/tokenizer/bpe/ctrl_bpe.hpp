// CTRL's BPE, which works on characters. A word's last symbol carries "</w>" while merging; in the vocabulary every
// piece but a word's last carries "@@" instead. Spaces are not encoded.
#pragma once

#include "tokenizer/bpe/merge_table.hpp"
#include "tokenizer/stages.hpp"

namespace finetune {

// A word takes the newline that directly follows it. Any other newline is a word of its own: transformers drops
// those, but CTRL was trained with them.
PreTokenizer ctrl_pre_tokenizer();

// Puts one space between words, and none next to a newline.
void decode_ctrl(std::string& out, SpelledToken token, std::optional<SpelledToken> previous);

class CtrlBpe : public WordModel {
 public:
  CtrlBpe(Vocabulary tokens, TokenId unknown, const fs::path& merges);

  void encode(std::string_view word, std::vector<TokenId>& ids) const override;
  std::optional<TokenId> unknown_token() const override { return unknown_; }

 private:
  std::int32_t intern(std::string_view symbol);

  TokenId unknown_;
  IdsByText symbols_;  // many never end up as a piece, and so are not in the vocabulary
  MergeTable merges_{MergeTable::Order::round_by_round};
};

}  // namespace finetune
