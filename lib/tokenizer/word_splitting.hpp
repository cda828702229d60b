// The pre-tokenisers that byte-level tokenizers split their words with.
#pragma once

#include "tokenizer/stages.hpp"

namespace finetune {

inline constexpr std::string_view kGpt2Pattern =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
inline constexpr std::string_view kQwen2Pattern = R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N})"
                                                  R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

// The files' patterns are Oniguruma's. The known ones mean the same to PCRE2, match every character of a text, and
// have had their seams worked out.
bool is_known_pattern(std::string_view pattern);
// Each match of a known pattern is a word.
PreTokenizer pattern_pre_tokenizer(std::string_view pattern);

// Sets each digit apart, or each run of them.
PreTokenizer digits_pre_tokenizer(bool individual_digits);

}  // namespace finetune
