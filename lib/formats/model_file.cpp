#include "formats/model_file.hpp"

#include <algorithm>

#include "core/arithmetic.hpp"
#include "core/error.hpp"
#include "core/wording.hpp"

namespace finetune {
namespace {

// The largest vocabularies in use take about 35 MiB.
constexpr std::int64_t kMaxTextBytes = 256 * kMiB;

bool is_control(char character) { return static_cast<unsigned char>(character) < ' ' || character == '\x7f'; }

}  // namespace

void fail_damaged(std::string_view where, std::string_view problem) {
  throw InputError("{}: {}; {}", where, problem, kFetchAgain);
}

void refuse_placeholder(const File& file) {
  std::string start(static_cast<size_t>(std::min<std::int64_t>(file.size(), 64)), '\0');
  file.read_at(0, start.data(), std::ssize(start));
  if (start.empty()) fail_damaged(file.path().string(), "is empty");
  if (start.starts_with("version https://git-lfs")) {
    throw InputError("{}: is a Git LFS pointer, not the file itself; install git-lfs and run `git lfs pull` there",
                     file.path().string());
  }
  if (start.starts_with("<!DOCTYPE") || start.starts_with("<!doctype") || start.starts_with("<html")) {
    throw InputError("{}: is a web page, not the file itself; download it from a link with /resolve/, not /blob/",
                     file.path().string());
  }
}

std::string read_model_text(const fs::path& path) {
  const File file(path, File::Mode::read);
  refuse_placeholder(file);
  if (file.size() > kMaxTextBytes) {
    fail_damaged(path.string(), fmt::format("is {}, and such a file may be {} at most", format_bytes(file.size()),
                                            format_bytes(kMaxTextBytes)));
  }
  std::string text = read_file(path);
  if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff")) {
    throw InputError("{}: is UTF-16; save it as UTF-8", path.string());
  }
  if (text.starts_with("\xef\xbb\xbf")) text.erase(0, 3);
  return text;
}

bool stays_inside(std::string_view name) {
  if (name.empty() || name.find('\\') != std::string_view::npos) return false;
  if (std::any_of(name.begin(), name.end(), is_control)) return false;
  const fs::path path(name);
  return path.is_relative() && std::none_of(path.begin(), path.end(), [](const fs::path& part) {
           return part.empty() || part == "." || part == "..";
         });
}

std::string printable(std::string_view text) {
  constexpr size_t kMaxShown = 120;
  std::string shown;
  for (const char character : text) {
    const bool starts_character = (character & 0xc0) != 0x80;
    if (shown.size() >= kMaxShown + (starts_character ? 0 : 3)) return shown + "...";
    shown += is_control(character) ? fmt::format("\\x{:02x}", int{character}) : std::string(1, character);
  }
  return shown;
}

}  // namespace finetune
