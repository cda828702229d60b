// SentencePiece's way with spaces: each is written "▁", and one more is put before the text. A tokenizer.json says so
// with two normalisers or with the Metaspace pre-tokeniser.
#pragma once

#include "tokenizer/stages.hpp"

namespace finetune {

inline constexpr std::string_view kSpaceSign = "▁";
inline constexpr char32_t kSpaceSignCharacter = U'▁';

// Puts the sign before every section, even one that begins with it.
Normalizer prepend_sign_normalizer();
Normalizer space_to_sign_normalizer();

// Which sections are given the sign, unless they begin with it.
enum class PrependScheme { always, first, never };

// `split` begins a word at each sign.
PreTokenizer metaspace_pre_tokenizer(PrependScheme scheme, bool split);

// What a decoder takes from the first token of a text, to undo the sign that was put there.
enum class FirstToken { loses_nothing, loses_one_space, loses_its_signs };

Decoder metaspace_decoder(FirstToken first, bool byte_fallback);

}  // namespace finetune
