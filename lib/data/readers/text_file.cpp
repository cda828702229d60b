#include "data/readers/text_file.hpp"

#include <algorithm>

#include "core/error.hpp"
#include "core/wording.hpp"
#include "data/readers/text_stream.hpp"
#include "unicode/utf8.hpp"

namespace finetune {
namespace {

int64_t line_at(std::string_view text, size_t offset) {
  const std::string_view before = text.substr(0, offset);
  return 1 + std::count(before.begin(), before.end(), '\n');
}

}  // namespace

void require_utf8(std::string_view text, std::string_view source, std::string_view remedy) {
  if (const auto offset = find_invalid_utf8(text)) {
    throw InputError("{}:{}: byte 0x{:02x} is not valid UTF-8; {}", source, line_at(text, *offset),
                     static_cast<unsigned char>(text[*offset]), remedy);
  }
}

std::string read_text_file(const fs::path& path) {
  TextStream text(path, std::nullopt);
  const std::string_view all = text.peek(kMaxRowBytes + 1);
  if (all.size() <= kMaxRowBytes) return std::string(all);
  throw InputError("{}: holds more than {}, the most for a config or a prompt; check the path", path.string(),
                   format_bytes(kMaxRowBytes));
}

}  // namespace finetune
