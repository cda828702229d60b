// Checking and repairing UTF-8.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace finetune {

// The offset of the first byte that is not valid UTF-8.
std::optional<size_t> find_invalid_utf8(std::string_view text);

// Returns the character at `offset` in valid UTF-8, and moves `offset` past it.
char32_t next_character(std::string_view text, size_t& offset);
// Returns the character that ends at `offset` in valid UTF-8, and moves `offset` to its start.
char32_t previous_character(std::string_view text, size_t& offset);
std::string to_utf8(char32_t character);
// One key for two characters.
constexpr std::uint64_t character_pair(char32_t first, char32_t second) { return std::uint64_t{first} << 32 | second; }

// Turns a stream of bytes into valid text, putting U+FFFD where Python's "replace" handler would.
class Utf8Stream {
 public:
  // Returns what is now complete, and holds back a character that is still unfinished.
  std::string push(std::string_view bytes);
  std::string finish();

 private:
  std::string pending_;
};

// What a Utf8Stream makes of all of `bytes`.
inline std::string whole_characters(std::string_view bytes) {
  Utf8Stream characters;
  const std::string text = characters.push(bytes);
  return text + characters.finish();
}

}  // namespace finetune
