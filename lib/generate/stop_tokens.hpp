// The tokens at which a saved model must stop.
#pragma once

#include "model/weights/model_files.hpp"

namespace finetune {

// Those that end a text in training: the end of a document, then the ends of a reply under `new_chat_template` or else
// the model's own. A base model's config lists none of the latter.
std::vector<TokenId> trained_end_tokens(ChosenModel& model, const Tokenizer& tokenizer,
                                        const std::optional<std::string>& new_chat_template);

// The same for a model's folder, which may have no tokenizer.
TextFormat text_format_of(ChosenModel& model, const std::optional<std::string>& new_chat_template);

}  // namespace finetune
