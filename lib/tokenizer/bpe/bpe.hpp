// What the byte-level and the character BPE of the tokenizers library share.
#pragma once

#include "tokenizer/bpe/merge_table.hpp"
#include "tokenizer/stages.hpp"

namespace finetune {

struct BpeOptions {
  std::optional<std::string> unknown;  // the token for what the vocabulary lacks, which is otherwise left out
  bool fuse_unknown = false;           // one such token for a run
  bool byte_fallback = false;          // a character that it lacks is spelled in tokens such as <0xE2>
  bool ignore_merges = false;          // a word that is in the vocabulary is that token
};

class Bpe : public WordModel {
 public:
  Bpe(Vocabulary tokens, BpeOptions options);

  // In the order learned. False unless the vocabulary holds both symbols and what they make.
  [[nodiscard]] virtual bool add_merge(std::string_view left, std::string_view right);

 protected:
  const BpeOptions& options() const { return options_; }
  std::optional<TokenId> unknown() const { return unknown_; }
  // Merges `symbols` and appends the ids that remain.
  void merge(std::vector<Symbol> symbols, std::vector<TokenId>& ids) const;
  // Warns once in a process, which may load the same tokenizer several times.
  static void leave_out(unsigned char byte);

 private:
  BpeOptions options_;
  std::optional<TokenId> unknown_;
  MergeTable merges_{MergeTable::Order::pair_by_pair};
};

}  // namespace finetune
