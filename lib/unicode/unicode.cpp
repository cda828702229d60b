#include "unicode/unicode.hpp"

#include <utf8proc.h>

#include <algorithm>
#include <array>

#include "unicode/utf8.hpp"

namespace finetune {
namespace {

// What Unicode 15, 15.1 and 16 added to the general categories L, N and M.
constexpr auto kNewLetters = std::to_array<CharacterRange>(
    {{0x1c89, 0x1c8a},   {0xa7cb, 0xa7cd},   {0xa7da, 0xa7dc},   {0x105c0, 0x105f3}, {0x10d4a, 0x10d65},
     {0x10d6f, 0x10d85}, {0x10ec2, 0x10ec4}, {0x1123f, 0x11240}, {0x11380, 0x11389}, {0x1138b, 0x1138b},
     {0x1138e, 0x1138e}, {0x11390, 0x113b5}, {0x113b7, 0x113b7}, {0x113d1, 0x113d1}, {0x113d3, 0x113d3},
     {0x11bc0, 0x11be0}, {0x11f02, 0x11f02}, {0x11f04, 0x11f10}, {0x11f12, 0x11f33}, {0x1342f, 0x1342f},
     {0x13441, 0x13446}, {0x13460, 0x143fa}, {0x16100, 0x1611d}, {0x16d40, 0x16d6c}, {0x18cff, 0x18cff},
     {0x1b132, 0x1b132}, {0x1b155, 0x1b155}, {0x1df25, 0x1df2a}, {0x1e030, 0x1e06d}, {0x1e4d0, 0x1e4eb},
     {0x1e5d0, 0x1e5ed}, {0x1e5f0, 0x1e5f0}, {0x2b739, 0x2b739}, {0x2ebf0, 0x2ee5d}, {0x31350, 0x323af}});
constexpr auto kNewNumbers = std::to_array<CharacterRange>({{0x10d40, 0x10d49},
                                                            {0x116d0, 0x116e3},
                                                            {0x11bf0, 0x11bf9},
                                                            {0x11f50, 0x11f59},
                                                            {0x16130, 0x16139},
                                                            {0x16d70, 0x16d79},
                                                            {0x1ccf0, 0x1ccf9},
                                                            {0x1d2c0, 0x1d2d3},
                                                            {0x1e4f0, 0x1e4f9},
                                                            {0x1e5f1, 0x1e5fa}});
constexpr auto kNewMarks = std::to_array<CharacterRange>(
    {{0x897, 0x897},     {0xcf3, 0xcf3},     {0xece, 0xece},     {0x10d69, 0x10d6d}, {0x10efc, 0x10eff},
     {0x11241, 0x11241}, {0x113b8, 0x113c0}, {0x113c2, 0x113c2}, {0x113c5, 0x113c5}, {0x113c7, 0x113ca},
     {0x113cc, 0x113d0}, {0x113d2, 0x113d2}, {0x113e1, 0x113e2}, {0x11f00, 0x11f01}, {0x11f03, 0x11f03},
     {0x11f34, 0x11f3a}, {0x11f3e, 0x11f42}, {0x11f5a, 0x11f5a}, {0x13440, 0x13440}, {0x13447, 0x13455},
     {0x1611e, 0x1612f}, {0x1e08f, 0x1e08f}, {0x1e4ec, 0x1e4ef}, {0x1e5ee, 0x1e5ef}});

// Letters in circles and squares are symbols, yet alphabetic.
constexpr auto kEnclosedLetters =
    std::to_array<CharacterRange>({{0x24b6, 0x24e9}, {0x1f130, 0x1f149}, {0x1f150, 0x1f169}, {0x1f170, 0x1f189}});

// Those of the new letters that have a case.
constexpr auto kNewCapitals = std::to_array<CharacterRange>(
    {{0x1c89, 0x1c89}, {0xa7cb, 0xa7cc}, {0xa7da, 0xa7da}, {0xa7dc, 0xa7dc}, {0x10d50, 0x10d65}});
constexpr auto kNewSmallLetters = std::to_array<CharacterRange>(
    {{0x1c8a, 0x1c8a}, {0xa7cd, 0xa7cd}, {0xa7db, 0xa7db}, {0x10d70, 0x10d85}, {0x1df25, 0x1df2a}});

// Rust's own tables, which tell digits, are at Unicode 17.
constexpr auto kNewestNumbers = std::to_array<CharacterRange>({{0x11de0, 0x11de9}, {0x16ff4, 0x16ff6}});

char32_t stand_in(char32_t character) {
  // PCRE2 still counts the Mongolian vowel separator as a space. The zero-width space is not one, despite its name.
  if (character == 0x180e) return 0x200b;
  const bool four_bytes = character > 0xffff;
  if (contains(kNewLetters, character)) {
    if (contains(kNewCapitals, character)) return four_bytes ? 0x10400 : 0x1e00;
    if (contains(kNewSmallLetters, character)) return four_bytes ? 0x10428 : 0x1e01;
    return four_bytes ? 0x20000 : 0x4e00;
  }
  if (contains(kNewNumbers, character)) return 0x104a0;
  if (contains(kNewMarks, character)) return four_bytes ? 0x101fd : 0x20d0;
  return character;
}

bool is_in_categories(char32_t character, utf8proc_category_t first, utf8proc_category_t last) {
  const char32_t known = character < 0x80 ? character : stand_in(character);
  const utf8proc_category_t category = utf8proc_category(static_cast<utf8proc_int32_t>(known));
  return category >= first && category <= last;
}

}  // namespace

bool contains(std::span<const CharacterRange> ranges, char32_t character) {
  const auto found =
      std::partition_point(ranges.begin(), ranges.end(), [&](CharacterRange range) { return range.last < character; });
  return found != ranges.end() && found->first <= character;
}

bool is_letter(char32_t character) { return is_in_categories(character, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LO); }

bool is_mark(char32_t character) { return is_in_categories(character, UTF8PROC_CATEGORY_MN, UTF8PROC_CATEGORY_ME); }

bool is_number(char32_t character) {
  if (character < 0x80) return character >= '0' && character <= '9';
  return is_in_categories(character, UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_NO) || contains(kNewestNumbers, character);
}

bool is_white_space(char32_t character) {
  if (character < 0x80) return character == ' ' || (character >= '\t' && character <= '\r');
  return character == 0x85 || character == 0xa0 || character == 0x1680 ||
         (character >= 0x2000 && character <= 0x200a) || character == 0x2028 || character == 0x2029 ||
         character == 0x202f || character == 0x205f || character == 0x3000;
}

bool is_word_character(char32_t character) {
  const utf8proc_category_t category = utf8proc_category(static_cast<utf8proc_int32_t>(stand_in(character)));
  const bool is_joiner = character == 0x200c || character == 0x200d;
  // The letters, the marks, Nd and Nl are numbered in a row.
  return (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NL) || category == UTF8PROC_CATEGORY_PC ||
         is_joiner || contains(kEnclosedLetters, character);
}

std::optional<std::string> with_stand_ins(std::string_view text) {
  std::optional<std::string> changed;
  for (size_t offset = 0; offset < text.size();) {
    // Every character concerned takes three bytes or four.
    if (static_cast<unsigned char>(text[offset]) < 0xe0) {
      ++offset;
      continue;
    }
    const size_t start = offset;
    const char32_t character = next_character(text, offset);
    if (const char32_t older = stand_in(character); older != character) {
      if (!changed) changed.emplace(text);
      changed->replace(start, offset - start, to_utf8(older));
    }
  }
  return changed;
}

}  // namespace finetune
