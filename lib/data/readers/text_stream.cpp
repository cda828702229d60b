#include "data/readers/text_stream.hpp"

#include <iconv.h>

#include <algorithm>
#include <array>
#include <cerrno>

#include "core/error.hpp"
#include "core/wording.hpp"
#include "data/readers/file_formats.hpp"
#include "data/readers/unpacking.hpp"
#include "unicode/utf8.hpp"

namespace finetune {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view kUtf8Mark = "\xef\xbb\xbf";

std::string marked_encoding(std::string_view bytes) {
  if (bytes.starts_with("\xff\xfe\0\0"sv) || bytes.starts_with("\0\0\xfe\xff"sv)) return "UTF-32";
  if (bytes.starts_with("\xff\xfe") || bytes.starts_with("\xfe\xff")) return "UTF-16";
  return bytes.starts_with(kUtf8Mark) ? "UTF-8" : "";
}

// Python's spellings, which iconv lacks.
std::string iconv_name(const std::string& encoding) {
  const std::string name = lower_case(encoding);
  if (name == "latin-1") return "LATIN1";
  return name.empty() || name == "utf-8" || name == "utf8" || name == "utf-8-sig" ? "UTF-8" : encoding;
}

// Text in another encoding hardly ever happens to be valid UTF-8 beyond ASCII. The block may end inside a character.
bool looks_like_utf8(std::string_view block) {
  const std::string_view valid = block.substr(0, find_invalid_utf8(block).value_or(block.size()));
  return block.size() - valid.size() < 4 && valid.find('\0') == valid.npos &&
         std::any_of(valid.begin(), valid.end(), [](unsigned char byte) { return byte >= 0x80; });
}

}  // namespace

std::string_view without_blanks(std::string_view text) {
  constexpr std::string_view kBlanks = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(kBlanks), text.size()));
  return text.substr(0, text.find_last_not_of(kBlanks) + 1);
}

std::string lower_case(std::string_view text) {
  std::string lower(text);
  std::transform(lower.begin(), lower.end(), lower.begin(), [](unsigned char c) { return std::tolower(c); });
  return lower;
}

TextStream::TextStream(const fs::path& path, const std::optional<std::string>& encoding)
    : TextStream(open_unpacked(path), encoding) {}

TextStream::TextStream(std::unique_ptr<ByteStream> bytes, const std::optional<std::string>& encoding)
    : name_(bytes->name()),
      bytes_(std::move(bytes)),
      undecoded_(bytes_->next_block()),
      encoding_(is_converted() ? "UTF-8" : marked_encoding(undecoded_)),
      has_setting_(encoding.has_value() && !is_converted()),
      converter_(nullptr, [](void* converter) { return iconv_close(static_cast<iconv_t>(converter)); }) {
  if (!is_converted()) refuse_other_formats(undecoded_, name_);
  if (encoding_.empty()) encoding_ = iconv_name(encoding.value_or(""));
  overruled_utf8_ = encoding_ != "UTF-8" && looks_like_utf8(undecoded_);
  if (encoding_ != "UTF-8") {
    iconv_t opened = iconv_open("UTF-8", encoding_.c_str());
    if (reinterpret_cast<std::intptr_t>(opened) == -1) {
      throw InputError("data.encoding \"{}\" is not known; use a name from `iconv -l`, such as \"windows-1252\"",
                       encoding_);
    }
    converter_.reset(opened);
  }
  if (peek(kUtf8Mark.size()).starts_with(kUtf8Mark)) take(kUtf8Mark.size());
}

std::string TextStream::place(int64_t line) const { return fmt::format("{}:{}", name_, line); }

std::string_view TextStream::peek(size_t bytes) {
  while (text_.size() - taken_ < bytes && !ended_) {
    text_.erase(0, std::exchange(taken_, 0));
    decode_block();
  }
  return std::string_view(text_).substr(taken_);
}

std::string_view TextStream::take(size_t bytes) {
  const std::string_view passed = std::string_view(text_).substr(taken_, bytes);
  line_ += std::count(passed.begin(), passed.end(), '\n');
  taken_ += passed.size();
  return passed;
}

std::optional<std::string_view> TextStream::take_line() {
  for (size_t searched = 0;;) {
    const std::string_view text = peek(searched + 1);
    if (text.empty()) return std::nullopt;
    if (text.size() == searched) return take(searched);
    if (const size_t end = text.find('\n', searched); end != std::string_view::npos)
      return take(end + 1).substr(0, end);
    searched = text.size();
    check_row_size(searched, line_);
  }
}

void TextStream::check_row_size(size_t bytes, int64_t line) const {
  if (bytes <= kMaxRowBytes) return;
  throw InputError("{}: runs on for more than {} without a break; split it, or look for a quote that is not closed",
                   place(line), format_bytes(kMaxRowBytes));
}

void TextStream::decode_block() {
  const std::string block = bytes_->next_block();
  ended_ = block.empty();
  undecoded_ += block;
  const std::string text = with_plain_line_ends(converter_ ? convert() : take_whole_characters());
  check(text);
  text_ += text;
}

std::string TextStream::with_plain_line_ends(std::string text) {
  // A "\r" at the end of a block waits to see what follows it.
  if (after_carriage_return_) text.insert(0, 1, '\r');
  after_carriage_return_ = !ended_ && text.ends_with('\r');
  if (after_carriage_return_) text.pop_back();
  if (const size_t at = lone_carriage_returns_ ? text.npos : text.find_first_of("\r\n"); at != text.npos) {
    lone_carriage_returns_ = text[at] == '\r' && text[at + 1] != '\n';
  }
  std::string plain;
  size_t start = 0;
  for (size_t at = 0; (at = text.find('\r', start)) != text.npos; start = at + 1) {
    plain.append(text, start, at - start);
    if (text[at + 1] != '\n') plain += *lone_carriage_returns_ ? '\n' : '\r';
  }
  return plain.append(text, start);
}

std::string TextStream::convert() {
  std::string text;
  std::array<char, 16384> chunk{};
  char* in = undecoded_.data();
  size_t left = undecoded_.size();
  while (left > 0) {
    char* out = chunk.data();
    size_t room = chunk.size();
    const bool stopped = iconv(static_cast<iconv_t>(converter_.get()), &in, &left, &out, &room) == SIZE_MAX;
    const int cause = errno;
    text.append(chunk.data(), out);
    if (!stopped || cause == E2BIG) continue;
    if (cause == EINVAL && !ended_) break;
    throw InputError("{}: is not valid {}; save the file as UTF-8{}", place(line_after(text)), encoding_,
                     has_setting_ ? ", or set data.encoding to the file's encoding" : "");
  }
  undecoded_.erase(0, undecoded_.size() - left);
  return text;
}

// The last character may go on in the next block, so it is held back.
std::string TextStream::take_whole_characters() {
  size_t end = undecoded_.size();
  for (size_t back = 1; !ended_ && back <= std::min<size_t>(3, undecoded_.size()); ++back) {
    if (static_cast<unsigned char>(undecoded_[undecoded_.size() - back]) < 0xc0) continue;
    end -= back;
    break;
  }
  std::string text = std::exchange(undecoded_, undecoded_.substr(end));
  text.resize(end);
  return text;
}

void TextStream::check(std::string_view text) const {
  if (const size_t offset = text.find('\0'); offset != std::string_view::npos) {
    throw InputError("{}: holds a NUL byte, which text cannot; remove it or, if the file is UTF-16, {}",
                     place(line_after(text.substr(0, offset))),
                     has_setting_ ? "set data.encoding to \"UTF-16LE\"" : "save it as UTF-8");
  }
  if (const auto offset = find_invalid_utf8(text)) {
    throw InputError("{}: byte 0x{:02x} is not valid UTF-8; save the file as UTF-8{}",
                     place(line_after(text.substr(0, *offset))), static_cast<unsigned char>(text[*offset]),
                     has_setting_ ? ", or set data.encoding (to \"windows-1252\", say)" : "");
  }
}

int64_t TextStream::line_after(std::string_view new_text) const {
  const std::string_view held = std::string_view(text_).substr(taken_);
  return line_ + std::count(held.begin(), held.end(), '\n') + std::count(new_text.begin(), new_text.end(), '\n');
}

}  // namespace finetune
