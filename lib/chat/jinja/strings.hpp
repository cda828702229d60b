// Python's operations on strings, which count in code points, done on UTF-8.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "chat/jinja/value.hpp"

namespace finetune::jinja {

inline constexpr size_t kNowhere = std::string_view::npos;

// str.isspace, which is also \s.
bool is_space(char32_t character);
// Where str.splitlines splits.
bool is_line_break(char32_t character);
// By Unicode's categories: L, N and Nd.
bool is_letter(char32_t character);
bool is_numeral(char32_t character);
bool is_decimal(char32_t character);
size_t count_characters(std::string_view text);
// The offset that lies `count` characters into `text`, or its size.
size_t skip_characters(std::string_view text, size_t count);
// Takes linear time, which string_view::find does not promise.
size_t find_text(std::string_view text, std::string_view part, size_t from = 0);

enum class Ends { left, right, both };
// Removes white space, or else any of `characters`.
std::string_view strip(std::string_view text, Ends ends, std::optional<std::string_view> characters = std::nullopt);

// A negative `most` means all.
std::string replace(std::string_view text, std::string_view old_part, std::string_view new_part, std::int64_t most);

std::string to_upper(std::string_view text);
std::string to_lower(std::string_view text);
std::string capitalize(std::string_view text);
// str.isprintable.
bool is_printable(char32_t character);
// "\xe9", "\u20ac" or "\U0001f600".
std::string hex_escape(char32_t character);

}  // namespace finetune::jinja
