// Numbers and suggestions as messages show them.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace finetune {

std::string format_bytes(std::int64_t bytes);                         // "1.21 GiB"
std::string format_count(std::int64_t count);                         // "1,637,964,550"
std::string format_count(std::int64_t count, std::string_view noun);  // "1 row", "2,000 rows"
std::string format_duration(double seconds);                          // "1h05m", "3m20s", "12s"

// Whether one is likely a slip for the other.
bool is_close(std::string_view word, std::string_view other);
// The candidate with the fewest edits to `word`; `candidates` is not empty.
std::string nearest_word(std::string_view word, const std::vector<std::string>& candidates);

}  // namespace finetune
