#include "chat/jinja/lexer.hpp"

#include <algorithm>
#include <charconv>

#include "chat/jinja/strings.hpp"
#include "core/error.hpp"
#include "unicode/utf8.hpp"

namespace finetune::jinja {
namespace {

using Type = Lexeme::Type;

bool is_digit(char byte) { return byte >= '0' && byte <= '9'; }
bool is_name_part(char byte) { return is_digit(byte) || byte == '_' || ((byte | 0x20) >= 'a' && (byte | 0x20) <= 'z'); }

// Undoes the escape whose backslash comes just before `offset`, as Python's "unicode-escape" does.
std::string unescape(std::string_view text, size_t& offset) {
  const size_t start = offset;
  const char32_t letter = next_character(text, offset);
  if (letter == '\n') return "";
  if (letter == 'N') refuse("the escape \\N{...}");
  if (letter >= 0x80) return hex_escape(letter);
  if (const size_t named = std::string_view("\\'\"abfnrtv").find(text[start]); named != kNowhere) {
    return {"\\'\"\a\b\f\n\r\t\v"[named]};
  }
  const bool octal = letter >= '0' && letter <= '7';
  const size_t count = octal ? 3 : letter == 'x' ? 2 : letter == 'u' ? 4 : letter == 'U' ? 8 : 0;
  if (count == 0) return {'\\', text[start]};
  const std::string_view digits = text.substr(octal ? start : offset, count);
  std::uint32_t code = 0;
  const char* end = std::from_chars(digits.begin(), digits.end(), code, octal ? 8 : 16).ptr;
  if ((!octal && end != digits.begin() + count) || code > 0x10ffff) throw InputError("a string has a bad escape");
  if (code >= 0xd800 && code < 0xe000) refuse("a surrogate in a string");
  offset = end - text.begin();
  return to_utf8(code);
}

class Lexer {
 public:
  Lexer(std::string_view source, int& line) : source_(source), line_(line) {}

  std::vector<Lexeme> run() {
    while (at_ < source_.size()) {
      size_t tag = source_.find('{', at_);
      while (tag != kNowhere && !is_one_of(tag + 1, "{%#")) tag = source_.find('{', tag + 1);
      read_data(std::min(tag, source_.size()));
      if (tag == kNowhere) break;
      if (source_[tag + 1] == '#') {
        skip_comment();
      } else if (const size_t end = end_of_bare_tag(tag, "raw"); end != kNowhere) {
        read_raw(end);
      } else {
        read_tag(source_[tag + 1] == '{' ? "}}" : "%}");
      }
    }
    lexemes_.push_back({Type::end, "", line_});
    return std::move(lexemes_);
  }

 private:
  bool is_one_of(size_t offset, std::string_view bytes) const {
    return offset < source_.size() && bytes.find(source_[offset]) != kNowhere;
  }
  bool has_at(size_t offset, std::string_view text) const { return source_.substr(offset).starts_with(text); }
  size_t after_spaces(size_t offset) const { return source_.size() - strip(source_.substr(offset), Ends::left).size(); }
  size_t after_opening(size_t tag) const { return tag + 2 + is_one_of(tag + 2, "+-"); }

  void move_to(size_t offset) {
    line_ += static_cast<int>(std::count(source_.begin() + at_, source_.begin() + offset, '\n'));
    at_ = offset;
  }
  void emit(Type type, std::string_view text, size_t end) {
    lexemes_.push_back({type, std::string(text), line_});
    move_to(end);
  }

  // The text up to the tag that starts at `tag`, less what that tag strips.
  void read_data(size_t tag) {
    std::string_view text = source_.substr(at_, tag - at_);
    if (is_one_of(tag + 2, "-")) {
      text = strip(text, Ends::right);
    } else if (is_one_of(tag + 1, "%#") && !is_one_of(tag + 2, "+")) {
      const size_t last_line = text.rfind('\n') + 1;
      const bool starts_line = last_line > 0 || at_ == 0 || source_[at_ - 1] == '\n';
      if (starts_line && strip(text.substr(last_line), Ends::left).empty()) text = text.substr(0, last_line);
    }
    text.empty() ? move_to(tag) : emit(Type::data, text, tag);
  }

  // If a tag closes at `offset`, the place after it and all that it strips.
  size_t after_closing(size_t offset, std::string_view closing) const {
    const bool trims = closing != "}}";
    if (has_at(offset, closing)) return offset + 2 + (trims && is_one_of(offset + 2, "\n"));
    if (!is_one_of(offset, trims ? "+-" : "-") || !has_at(offset + 1, closing)) return kNowhere;
    return source_[offset] == '-' ? after_spaces(offset + 3) : offset + 3;
  }

  // If the tag at `tag` is {% word %}, where its closing starts.
  size_t end_of_bare_tag(size_t tag, std::string_view word) const {
    const size_t start = after_spaces(after_opening(tag));
    if (!has_at(tag, "{%") || !has_at(start, word)) return kNowhere;
    const size_t end = after_spaces(start + word.size());
    return after_closing(end, "%}") == kNowhere ? kNowhere : end;
  }

  void skip_comment() {
    const size_t start = after_opening(at_);
    const size_t end = source_.find("#}", start);
    if (end == kNowhere) throw InputError("a comment is never closed");
    move_to(after_closing(end - (end > start && is_one_of(end - 1, "+-")), "#}"));
  }

  void read_raw(size_t closing) {
    // Unlike other tags, this one keeps the line break after it.
    move_to(has_at(closing, "%}") ? closing + 2 : after_closing(closing, "%}"));
    for (size_t tag = source_.find("{%", at_); tag != kNowhere; tag = source_.find("{%", tag + 1)) {
      if (const size_t end = end_of_bare_tag(tag, "endraw"); end != kNowhere) {
        read_data(tag);
        return move_to(after_closing(end, "%}"));
      }
    }
    throw InputError("'raw' has no 'endraw'");
  }

  void read_tag(std::string_view closing) {
    const int first_line = line_;
    emit(Type::symbol, source_.substr(at_, 2), after_opening(at_));
    int open_brackets = 0;
    for (move_to(after_spaces(at_)); at_ < source_.size(); move_to(after_spaces(at_))) {
      if (const size_t end = after_closing(at_, closing); end != kNowhere && open_brackets == 0) {
        return emit(Type::symbol, closing, end);
      }
      if (is_digit(source_[at_])) {
        read_number();
      } else if (is_name_part(source_[at_])) {
        const size_t end = after_name();
        emit(Type::name, source_.substr(at_, end - at_), end);
      } else if (is_one_of(at_, "'\"")) {
        read_string();
      } else {
        open_brackets += is_one_of(at_, "([{") - is_one_of(at_, ")]}");
        if (open_brackets < 0) fail_character();
        read_symbol();
      }
    }
    line_ = first_line;
    throw InputError("a tag is never closed with '{}'", closing);
  }

  size_t after_name() const {
    return std::find_if_not(source_.begin() + at_, source_.end(), is_name_part) - source_.begin();
  }

  size_t after_digits(size_t offset) const {
    while (is_one_of(offset, kDigits) || (is_one_of(offset, "_") && is_one_of(offset + 1, kDigits))) ++offset;
    return offset;
  }

  void read_number() {
    const bool has_base = has_at(at_, "0") && is_one_of(at_ + 1, "bBoOxX");
    const size_t whole = has_base ? after_name() : after_digits(at_);
    size_t end = whole;
    // In "rows.0.1" the digits are indices.
    if (!has_base && source_[at_ - 1] != '.') {
      if (is_one_of(end, ".") && is_one_of(end + 1, kDigits)) end = after_digits(end + 1);
      const size_t exponent = end + 1 + is_one_of(end + 1, "+-");
      if (is_one_of(end, "eE") && is_one_of(exponent, kDigits)) end = after_digits(exponent);
    }
    emit(end == whole ? Type::integer : Type::real, replace(source_.substr(at_, end - at_), "_", "", -1), end);
  }

  void read_string() {
    std::string text;
    for (size_t offset = at_ + 1; offset < source_.size();) {
      const char byte = source_[offset++];
      if (byte == source_[at_]) return emit(Type::string, text, offset);
      text += byte == '\\' && offset < source_.size() ? unescape(source_, offset) : std::string(1, byte);
    }
    throw InputError("a string is never closed");
  }

  void read_symbol() {
    const bool is_pair = has_at(at_, "//") || has_at(at_, "**") || (is_one_of(at_, "=!<>") && is_one_of(at_ + 1, "="));
    if (!is_pair && !is_one_of(at_, "+-*/%~[](){}=.:|,<>")) fail_character();
    emit(Type::symbol, source_.substr(at_, 1 + is_pair), at_ + 1 + is_pair);
  }

  [[noreturn]] void fail_character() const {
    size_t offset = at_;
    const char32_t character = next_character(source_, offset);
    throw InputError("unexpected '{}'", is_printable(character) ? to_utf8(character) : hex_escape(character));
  }

  static constexpr std::string_view kDigits = "0123456789";

  std::string_view source_;
  int& line_;
  size_t at_ = 0;
  std::vector<Lexeme> lexemes_;
};

}  // namespace

std::vector<Lexeme> lex(std::string_view source, int& line) {
  std::string text = replace(replace(source, "\r\n", "\n", -1), "\r", "\n", -1);
  if (text.ends_with('\n')) text.pop_back();
  if (const std::optional<size_t> bad = find_invalid_utf8(text)) {
    line += static_cast<int>(std::count(text.data(), text.data() + *bad, '\n'));
    throw InputError("is not valid UTF-8");
  }
  return Lexer(text, line).run();
}

}  // namespace finetune::jinja
