// Classes of characters as the reference tokenizers see them, whichever Unicode version this system's libraries know.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace finetune {

struct CharacterRange {
  char32_t first;
  char32_t last;
};

// `ranges` are in order.
bool contains(std::span<const CharacterRange> ranges, char32_t character);

// The general categories L, M and N.
bool is_letter(char32_t character);
bool is_mark(char32_t character);
bool is_number(char32_t character);
// Unicode's White_Space property, which is their \s.
bool is_white_space(char32_t character);
// Rust's \w.
bool is_word_character(char32_t character);

// The tokenizers library knows Unicode 16, and Debian 12's PCRE2 only Unicode 14. This replaces each character that
// they would class differently by an old one of the right class and the same length, so that matches in the result
// have the right offsets in `text`. Nothing if no character needs it.
std::optional<std::string> with_stand_ins(std::string_view text);

}  // namespace finetune
