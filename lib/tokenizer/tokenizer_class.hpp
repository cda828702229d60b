// transformers picks a class for each tokenizer. Some classes take only the vocabulary, the merges and the
// post-processor from tokenizer.json, and supply the other steps themselves.
#pragma once

#include <string>

#include "tokenizer/bpe/bpe_form.hpp"
#include "tokenizer/special_tokens.hpp"

namespace finetune {

struct TokenizerClass {
  std::string name;             // empty when the files name none
  std::optional<BpeForm> form;  // nothing for a class that follows tokenizer.json
  DefaultRoles roles;
};

// From the configs alone, which is quick.
TokenizerClass declared_tokenizer_class(const TokenizerFiles& files);
// As AutoTokenizer chooses. `byte_level` is what the files hold.
TokenizerClass choose_tokenizer_class(const TokenizerFiles& files, bool byte_level);
TokenizerClass gpt2_tokenizer_class(const TokenizerFiles& files);

}  // namespace finetune
