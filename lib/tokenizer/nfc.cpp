#include "tokenizer/nfc.hpp"

#include <utf8proc.h>

#include <algorithm>
#include <array>

#include "unicode/unicode.hpp"
#include "unicode/utf8.hpp"

namespace finetune {
namespace {

constexpr auto kOptions = static_cast<utf8proc_option_t>(UTF8PROC_STABLE | UTF8PROC_COMPOSE);
constexpr char32_t kFirstMark = 0x300;
constexpr char32_t kPastLastDecomposable = 0x2fa1e;

// The tokenizers library normalises by Unicode 9, so it leaves alone these later marks and scripts. U+11A7 is here
// because older versions of utf8proc swallow it after a syllable.
constexpr auto kLeftAlone = std::to_array<CharacterRange>(
    {{0x5c8, 0x5c9},     {0x7fd, 0x7fd},     {0x897, 0x89f},     {0x8ca, 0x8d3},     {0x9fe, 0x9fe},
     {0xc3c, 0xc3c},     {0xd3b, 0xd3c},     {0xeba, 0xeba},     {0x11a7, 0x11a7},   {0x1715, 0x1715},
     {0x1abf, 0x1aff},   {0x1df6, 0x1dfa},   {0xa82c, 0xa82c},   {0x105c0, 0x105ff}, {0x10d00, 0x10dff},
     {0x10e80, 0x10fff}, {0x11070, 0x11070}, {0x1133b, 0x1133b}, {0x11380, 0x113ff}, {0x1145e, 0x1145e},
     {0x11800, 0x1184f}, {0x11900, 0x11aaf}, {0x11d00, 0x11fff}, {0x16100, 0x1613f}, {0x16d40, 0x16d7f},
     {0x16ff0, 0x16ff1}, {0x1d127, 0x1d128}, {0x1d250, 0x1d28f}, {0x1e030, 0x1e7ff}});

int combining_class(utf8proc_int32_t character) { return utf8proc_get_property(character)->combining_class; }

// utf8proc's own ordering of marks takes quadratic time in a long run of them.
void append_composed(std::string& out, std::string_view text) {
  std::vector<utf8proc_int32_t> characters;
  for (size_t offset = 0; offset < text.size();) {
    std::array<utf8proc_int32_t, 8> parts{};  // no character has more than four
    const auto character = static_cast<utf8proc_int32_t>(next_character(text, offset));
    const auto count = utf8proc_decompose_char(character, parts.data(), parts.size(), kOptions, nullptr);
    characters.insert(characters.end(), parts.begin(), parts.begin() + count);
  }
  for (auto run = characters.begin(); run != characters.end();) {
    run = std::find_if(run, characters.end(), combining_class);
    const auto end = std::find_if_not(run, characters.end(), combining_class);
    std::stable_sort(run, end, [](auto left, auto right) { return combining_class(left) < combining_class(right); });
    run = end;
  }
  characters.resize(utf8proc_normalize_utf32(characters.data(), std::ssize(characters), kOptions));
  for (const utf8proc_int32_t character : characters) out += to_utf8(character);
}

// Whether `character` is its own normal form and never joins or passes what comes before it.
bool is_settled(char32_t character) {
  if (character < kFirstMark || character >= kPastLastDecomposable) return true;
  static const std::vector<bool> settled = [] {
    std::vector<bool> table(kPastLastDecomposable);
    for (char32_t one = kFirstMark; one < kPastLastDecomposable; ++one) {
      const bool is_jamo = one >= 0x1100 && one < 0x1200;
      table[one] = contains(kLeftAlone, one) || !(is_jamo || is_mark(one));
      if (!table[one] || utf8proc_get_property(static_cast<utf8proc_int32_t>(one))->decomp_seqindex == UINT16_MAX) {
        continue;
      }
      std::string composed;
      append_composed(composed, to_utf8(one));
      table[one] = composed == to_utf8(one);
    }
    return table;
  }();
  return settled[character];
}

// Copies the text, but for each run of unsettled characters and the one that leads it.
std::string to_nfc(std::string_view text, Start /*start*/) {
  std::string normal;
  normal.reserve(text.size());
  size_t done = 0;
  for (size_t offset = 0; offset < text.size();) {
    size_t start = offset;
    if (static_cast<unsigned char>(text[offset]) < 0x80) {
      ++offset;
    } else if (!is_settled(next_character(text, offset))) {
      if (size_t lead = start; lead > 0 && !contains(kLeftAlone, previous_character(text, lead))) start = lead;
      for (size_t next = offset; next < text.size() && !is_settled(next_character(text, next));) offset = next;
      normal += text.substr(done, start - done);
      append_composed(normal, text.substr(start, offset - start));
      done = offset;
    }
  }
  normal += text.substr(done);
  return normal;
}

std::optional<Seam> carry_through_nfc(Seam seam) {
  if (is_settled(seam.before) && is_settled(seam.after) && is_settled(seam.following)) return seam;
  return std::nullopt;
}

}  // namespace

Normalizer nfc_normalizer() { return {to_nfc, carry_through_nfc}; }

}  // namespace finetune
