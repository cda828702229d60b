// merges.txt: an optional "#version" line, then a pair of symbols a line, in the order learned.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string_view>
#include <utility>

#include "core/file.hpp"

namespace finetune {

void for_each_merge_line(const fs::path& path, const std::function<void(std::string_view, std::int64_t line)>& visit);

// Nothing unless `merge` is two symbols around one space.
std::optional<std::pair<std::string_view, std::string_view>> split_merge(std::string_view merge);

}  // namespace finetune
