#include "unicode/utf8.hpp"

#include <utf8proc.h>

#include <array>
#include <cstdint>
#include <cstring>

namespace finetune {
namespace {

constexpr std::string_view kReplacement = "\xef\xbf\xbd";

struct Sequence {
  enum class Kind { whole, broken, unfinished };

  Kind kind;
  size_t length;  // of the character, or of as much as could have begun one
};

// Follows the table of well-formed byte sequences in the Unicode standard.
Sequence scan(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  if (lead < 0x80) return {Sequence::Kind::whole, 1};
  if (lead < 0xc2 || lead > 0xf4) return {Sequence::Kind::broken, 1};
  const size_t length = 2 + size_t{lead >= 0xe0} + size_t{lead >= 0xf0};
  // The second byte's range rules out overlong forms, surrogates and values past U+10FFFF.
  unsigned least = lead == 0xe0 ? 0xa0 : lead == 0xf0 ? 0x90 : 0x80;
  unsigned most = lead == 0xed ? 0x9f : lead == 0xf4 ? 0x8f : 0xbf;
  for (size_t index = 1; index < length; ++index) {
    if (index == text.size()) return {Sequence::Kind::unfinished, index};
    const auto byte = static_cast<unsigned char>(text[index]);
    if (byte < least || byte > most) return {Sequence::Kind::broken, index};
    least = 0x80;
    most = 0xbf;
  }
  return {Sequence::Kind::whole, length};
}

bool starts_with_ascii_word(std::string_view text) {
  std::uint64_t word = 0;
  if (text.size() < sizeof word) return false;
  std::memcpy(&word, text.data(), sizeof word);
  return (word & 0x8080808080808080) == 0;
}

}  // namespace

std::optional<size_t> find_invalid_utf8(std::string_view text) {
  for (size_t offset = 0; offset < text.size();) {
    const std::string_view rest = text.substr(offset);
    const Sequence sequence = starts_with_ascii_word(rest) ? Sequence{Sequence::Kind::whole, 8} : scan(rest);
    if (sequence.kind != Sequence::Kind::whole) return offset;
    offset += sequence.length;
  }
  return std::nullopt;
}

char32_t next_character(std::string_view text, size_t& offset) {
  const auto lead = static_cast<unsigned char>(text[offset++]);
  if (lead < 0x80) return lead;
  const int following = 1 + int{lead >= 0xe0} + int{lead >= 0xf0};
  char32_t character = lead & (0x3fU >> following);
  for (int index = 0; index < following && offset < text.size(); ++index) {
    character = character << 6 | (text[offset++] & 0x3fU);
  }
  return character;
}

char32_t previous_character(std::string_view text, size_t& offset) {
  --offset;
  while (offset > 0 && (text[offset] & 0xc0) == 0x80) --offset;
  size_t start = offset;
  return next_character(text, start);
}

std::string to_utf8(char32_t character) {
  std::array<utf8proc_uint8_t, 4> bytes{};
  const auto length = utf8proc_encode_char(static_cast<utf8proc_int32_t>(character), bytes.data());
  return {bytes.begin(), bytes.begin() + length};
}

std::string Utf8Stream::push(std::string_view bytes) {
  pending_ += bytes;
  std::string text;
  std::string_view rest = pending_;
  while (!rest.empty()) {
    const Sequence sequence = scan(rest);
    if (sequence.kind == Sequence::Kind::unfinished) break;
    text += sequence.kind == Sequence::Kind::whole ? rest.substr(0, sequence.length) : kReplacement;
    rest.remove_prefix(sequence.length);
  }
  pending_.erase(0, pending_.size() - rest.size());
  return text;
}

std::string Utf8Stream::finish() {
  std::string text(pending_.empty() ? "" : kReplacement);
  pending_.clear();
  return text;
}

}  // namespace finetune
