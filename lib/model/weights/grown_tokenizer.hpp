// A tokenizer's files with more special tokens, as transformers' add_special_tokens would save them.
#pragma once

#include "tokenizer/tokenizer.hpp"

namespace finetune {

class GrownTokenizer {
 public:
  // `original` must outlive this.
  GrownTokenizer(ModelSource& original, const std::vector<std::string>& spellings);
  GrownTokenizer(const GrownTokenizer&) = delete;
  GrownTokenizer& operator=(const GrownTokenizer&) = delete;
  ~GrownTokenizer();

  ModelSource& source() { return source_; }
  // One that was a special token already has none.
  const std::vector<TokenId>& new_ids() const { return new_ids_; }

 private:
  fs::path folder_;  // temporary, for the files that differ; empty if none does
  ModelSource source_;
  std::vector<TokenId> new_ids_;
};

}  // namespace finetune
