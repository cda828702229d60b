#include "tokenizer/bpe/merges_file.hpp"

#include <algorithm>

#include "core/error.hpp"
#include "formats/model_file.hpp"
#include "unicode/utf8.hpp"

namespace finetune {

void for_each_merge_line(const fs::path& path, const std::function<void(std::string_view, std::int64_t)>& visit) {
  const std::string text = read_model_text(path);
  std::string_view rest = text;
  for (std::int64_t number = 1; !rest.empty(); ++number) {
    std::string_view line = rest.substr(0, rest.find_first_of("\r\n"));
    rest.remove_prefix(line.size());
    rest.remove_prefix(rest.starts_with("\r\n") ? 2 : std::min<size_t>(rest.size(), 1));
    line = line.substr(0, line.find_last_not_of(" \t") + 1);
    if (find_invalid_utf8(line)) fail_damaged(fmt::format("{}:{}", path.string(), number), "is not UTF-8");
    if (!line.empty() && !line.starts_with("#version")) visit(line, number);
  }
}

std::optional<std::pair<std::string_view, std::string_view>> split_merge(std::string_view merge) {
  const size_t space = merge.find(' ');
  if (space == std::string_view::npos || space != merge.rfind(' ')) return std::nullopt;
  if (space == 0 || space + 1 == merge.size()) return std::nullopt;
  return std::pair(merge.substr(0, space), merge.substr(space + 1));
}

}  // namespace finetune
