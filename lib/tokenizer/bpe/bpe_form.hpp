// A BPE tokenizer apart from its vocabulary and merges.
#pragma once

#include "tokenizer/bpe/bpe.hpp"
#include "tokenizer/pipeline.hpp"

namespace finetune {

struct BpeForm {
  bool byte_level = false;  // or else on characters
  std::vector<Normalizer> normalizers;
  std::vector<PreTokenizer> pre_tokenizers;
  BpeOptions options;
  Decoder decoder;
};

Stages build_stages(BpeForm form, Vocabulary vocabulary, const std::function<void(Bpe&)>& add_merges);

}  // namespace finetune
