#include "tokenizer/bpe/bpe_form.hpp"

#include "tokenizer/bpe/byte_level.hpp"
#include "tokenizer/bpe/character_bpe.hpp"

namespace finetune {

Stages build_stages(BpeForm form, Vocabulary vocabulary, const std::function<void(Bpe&)>& add_merges) {
  std::unique_ptr<Bpe> model;
  if (form.byte_level) {
    model = std::make_unique<ByteLevelBpe>(std::move(vocabulary), form.options);
  } else {
    auto on_characters = std::make_unique<CharacterBpe>(std::move(vocabulary), form.options);
    form.pre_tokenizers.push_back(on_characters->divider());
    model = std::move(on_characters);
  }
  add_merges(*model);
  return {std::move(form.normalizers), std::move(form.pre_tokenizers), std::move(model), std::move(form.decoder)};
}

}  // namespace finetune
