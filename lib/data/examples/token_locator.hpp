// Finds which of a text's tokens hold a part of it. The text is encoded whole, since encoding its parts one by one
// would give other ids. Tokens' lengths cannot simply be added up, because a tokenizer may normalise the text.
#pragma once

#include "tokenizer/tokenizer.hpp"

namespace finetune {

struct TextSpan {
  size_t begin = 0;
  size_t end = 0;
};

// Returns the spans in tokens. A token that is only partly inside one counts. `ids` are the encoding of `text`.
std::vector<TextSpan> locate_tokens(const Tokenizer& tokenizer, std::string_view text, std::span<const TokenId> ids,
                                    std::span<const TextSpan> spans);

}  // namespace finetune
