#include "chat/jinja/strings.hpp"

#include <fmt/format.h>
#include <utf8proc.h>

#include <algorithm>
#include <cstring>

#include "unicode/unicode.hpp"
#include "unicode/utf8.hpp"

namespace finetune::jinja {
namespace {

constexpr char32_t kSharpS = 0xdf;
constexpr char32_t kDottedCapitalI = 0x130;
constexpr char32_t kCapitalSigma = 0x3a3;

bool starts_character(char byte) { return (byte & 0xc0) != 0x80; }

utf8proc_category_t category(char32_t character) { return utf8proc_category(static_cast<utf8proc_int32_t>(character)); }

std::string mapped(utf8proc_int32_t (*map)(utf8proc_int32_t), char32_t character) {
  return to_utf8(static_cast<char32_t>(map(static_cast<utf8proc_int32_t>(character))));
}

// Characters such as "ß" and ligatures have no single capital: theirs is that of the letters they fold to.
std::u32string letters_of(char32_t character) {
  std::array<utf8proc_int32_t, 4> folded{};
  const auto count = utf8proc_decompose_char(static_cast<utf8proc_int32_t>(character), folded.data(), folded.size(),
                                             UTF8PROC_CASEFOLD, nullptr);
  if (count < 2 || category(character) == UTF8PROC_CATEGORY_LU) return {character};
  return {folded.begin(), folded.begin() + count};
}

// Whether the nearest character on one side, not counting marks and apostrophes, is a letter that has case.
bool touches_cased_letter(std::string_view text, size_t offset, bool forwards) {
  while (forwards ? offset < text.size() : offset > 0) {
    const char32_t character = forwards ? next_character(text, offset) : previous_character(text, offset);
    const utf8proc_category_t kind = category(character);
    const bool ignorable = kind == UTF8PROC_CATEGORY_MN || kind == UTF8PROC_CATEGORY_ME ||
                           kind == UTF8PROC_CATEGORY_CF || kind == UTF8PROC_CATEGORY_LM ||
                           kind == UTF8PROC_CATEGORY_SK || std::u32string_view(U"'.:·‘’").find(character) != kNowhere;
    if (!ignorable) return kind >= UTF8PROC_CATEGORY_LU && kind <= UTF8PROC_CATEGORY_LT;
  }
  return false;
}

std::string lower_from(std::string_view text, size_t offset) {
  std::string out;
  while (offset < text.size()) {
    const size_t start = offset;
    const char32_t character = next_character(text, offset);
    if (character == kDottedCapitalI) {
      out += "i\u0307";
    } else if (character == kCapitalSigma && touches_cased_letter(text, start, false) &&
               !touches_cased_letter(text, offset, true)) {
      out += "ς";
    } else {
      out += mapped(utf8proc_tolower, character);
    }
  }
  return out;
}

}  // namespace

bool is_space(char32_t character) { return (character >= 0x1c && character <= 0x20) || is_white_space(character); }

bool is_line_break(char32_t character) {
  return std::u32string_view(U"\n\r\v\f\x1c\x1d\x1e\x85\u2028\u2029").find(character) != kNowhere;
}

bool is_letter(char32_t character) {
  return category(character) >= UTF8PROC_CATEGORY_LU && category(character) <= UTF8PROC_CATEGORY_LO;
}

bool is_numeral(char32_t character) {
  return category(character) >= UTF8PROC_CATEGORY_ND && category(character) <= UTF8PROC_CATEGORY_NO;
}

bool is_decimal(char32_t character) { return category(character) == UTF8PROC_CATEGORY_ND; }

size_t count_characters(std::string_view text) { return std::count_if(text.begin(), text.end(), starts_character); }

size_t skip_characters(std::string_view text, size_t count) {
  for (size_t offset = 0; offset < text.size(); ++offset) {
    if (starts_character(text[offset]) && count-- == 0) return offset;
  }
  return text.size();
}

size_t find_text(std::string_view text, std::string_view part, size_t from) {
  if (from + part.size() > text.size()) return kNowhere;
  if (part.empty()) return from;
  const void* found = memmem(text.data() + from, text.size() - from, part.data(), part.size());
  return found ? static_cast<const char*>(found) - text.data() : kNowhere;
}

std::string_view strip(std::string_view text, Ends ends, std::optional<std::string_view> characters) {
  std::u32string unwanted;
  for (size_t offset = 0; characters && offset < characters->size();) unwanted += next_character(*characters, offset);
  std::sort(unwanted.begin(), unwanted.end());
  const auto goes = [&](char32_t character) {
    return characters ? std::binary_search(unwanted.begin(), unwanted.end(), character) : is_space(character);
  };
  while (ends != Ends::right && !text.empty()) {
    size_t offset = 0;
    if (!goes(next_character(text, offset))) break;
    text.remove_prefix(offset);
  }
  while (ends != Ends::left && !text.empty()) {
    size_t offset = text.size();
    if (!goes(previous_character(text, offset))) break;
    text = text.substr(0, offset);
  }
  return text;
}

std::string replace(std::string_view text, std::string_view old_part, std::string_view new_part, std::int64_t most) {
  std::string out;
  size_t done = 0;
  for (size_t at = find_text(text, old_part); at != kNowhere && most != 0; most -= most > 0) {
    append(out, text.substr(done, at - done));
    append(out, new_part);
    size_t from = done = at + old_part.size();
    // An empty pattern matches once between any two characters.
    if (old_part.empty()) from += std::max<size_t>(skip_characters(text.substr(at), 1), 1);
    at = find_text(text, old_part, from);
  }
  append(out, text.substr(done));
  return out;
}

std::string to_upper(std::string_view text) {
  std::string out;
  for (size_t offset = 0; offset < text.size();) {
    for (const char32_t letter : letters_of(next_character(text, offset))) out += mapped(utf8proc_toupper, letter);
  }
  return out;
}

std::string to_lower(std::string_view text) { return lower_from(text, 0); }

std::string capitalize(std::string_view text) {
  if (text.empty()) return {};
  size_t offset = 0;
  const char32_t first = next_character(text, offset);
  std::string out = mapped(utf8proc_totitle, first);
  if (first == kSharpS || (out == text.substr(0, offset) && category(first) == UTF8PROC_CATEGORY_LL)) {
    const std::u32string letters = letters_of(first);
    out = mapped(utf8proc_totitle, letters[0]);
    for (const char32_t letter : letters.substr(1)) out += to_utf8(letter);
  }
  return out + lower_from(text, offset);
}

bool is_printable(char32_t character) {
  const utf8proc_category_t kind = category(character);
  return character == ' ' || (kind != UTF8PROC_CATEGORY_CN && kind < UTF8PROC_CATEGORY_ZS);
}

std::string hex_escape(char32_t character) {
  const auto code = static_cast<std::uint32_t>(character);
  if (code < 0x100) return fmt::format("\\x{:02x}", code);
  return code < 0x10000 ? fmt::format("\\u{:04x}", code) : fmt::format("\\U{:08x}", code);
}

}  // namespace finetune::jinja
