#include "data/readers/literal.hpp"

#include <algorithm>
#include <charconv>
#include <nlohmann/json.hpp>

#include "core/error.hpp"
#include "core/strict_json.hpp"
#include "data/readers/text_stream.hpp"
#include "unicode/utf8.hpp"

namespace finetune {
namespace {

// Only changes the spelling. The JSON parser then judges the result, so its limits hold here too.
class ReprTranslator {
 public:
  ReprTranslator(std::string_view repr, const std::string& where) : rest_(repr), where_(where) {}

  std::string to_json() {
    while (!rest_.empty()) {
      const char letter = rest_.front();
      if (letter == '\'' || letter == '"') {
        add_string();
      } else if (is_word_letter(letter)) {
        add_word();
      } else {
        rest_.remove_prefix(1);
        add_punctuation(letter);
      }
    }
    return std::move(json_);
  }

 private:
  static bool is_word_letter(char letter) {
    return std::isalnum(static_cast<unsigned char>(letter)) != 0 || std::string_view("_.+-").find(letter) != kAbsent;
  }

  // NumPy puts no commas between items, so they are all written here.
  void begin_value() {
    if (std::exchange(after_value_, true)) json_ += ',';
  }

  void add_punctuation(char letter) {
    if (letter == ',' || std::isspace(static_cast<unsigned char>(letter)) != 0) return;
    if (letter == '[' || letter == '{' || letter == '(') begin_value();
    if (letter == '(') closes_call_.push_back(false);
    after_value_ = letter == ']' || letter == '}' || letter == ')';
    if (letter == ')' && !closes_call_.empty()) {
      if (!closes_call_.back()) json_ += ']';
      closes_call_.pop_back();
    } else {
      json_ += letter == '(' ? '[' : letter;
    }
  }

  void add_word() {
    std::string_view word = take(std::find_if_not(rest_.begin(), rest_.end(), is_word_letter) - rest_.begin());
    if (word == "...") {
      throw InputError("{} was shortened with \"...\" when it was saved; save the data as JSON Lines", where_);
    }
    // array([1], dtype=object) and np.int64(1) stand for their first argument.
    if ((word == "array" || word.starts_with("np.")) && rest_.starts_with('(')) {
      rest_.remove_prefix(1);
      closes_call_.push_back(true);
      return;
    }
    if (word == "dtype" && rest_.starts_with('=')) {
      take(rest_.find(')'));
      return;
    }
    begin_value();
    if (word.ends_with('.')) word.remove_suffix(1);
    json_ += word == "None" ? "null" : word == "True" ? "true" : word == "False" ? "false" : word;
  }

  void add_string() {
    begin_value();
    const std::string_view quote = take(1);
    json_ += '"';
    for (std::string_view letter; (letter = take(1)) != quote;) {
      if (letter.empty()) return;
      if (letter == "\\") {
        add_escape();
      } else if (letter == "\"" || static_cast<unsigned char>(letter.front()) < ' ') {
        json_ += fmt::format("\\u{:04x}", static_cast<int>(letter.front()));
      } else {
        json_ += letter;
      }
    }
    json_ += '"';
  }

  void add_escape() {
    const std::string_view kind = take(1);
    if (kind == "'") {
      json_ += kind;
    } else if (kind == "x") {
      json_ += "\\u00";
    } else if (kind == "U") {
      const std::string_view digits = take(8);
      uint32_t character = 0;
      const bool whole = std::from_chars(digits.begin(), digits.end(), character, 16).ptr == digits.end();
      json_ += whole && character > 0xffff && character <= 0x10ffff ? to_utf8(character) : "\\U";
    } else {
      (json_ += '\\') += kind;
    }
  }

  std::string_view take(size_t count) {
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  static constexpr size_t kAbsent = std::string_view::npos;

  std::string_view rest_;
  const std::string& where_;
  std::string json_;
  bool after_value_ = false;
  std::vector<bool> closes_call_;  // for each open parenthesis; the others are tuples
};

}  // namespace

Json parse_literal(std::string_view text, const std::string& where) {
  if (Json::accept(text)) return parse_strict_json(text, where);
  const std::string json = ReprTranslator(text, where).to_json();
  if (Json::accept(json)) return parse_strict_json(json, where);
  throw InputError("{} holds {:.60}, which is not valid JSON or a Python value; fix or remove the row", where,
                   dump_json(text));
}

bool spells_messages(std::string_view text) {
  text = without_blanks(text);
  if (!text.starts_with('[') || !without_blanks(text.substr(1)).starts_with('{')) return false;
  const auto has_key = [&](std::string_view key) {
    return text.find(fmt::format("\"{}\"", key)) != text.npos || text.find(fmt::format("'{}'", key)) != text.npos;
  };
  return (has_key("role") && (has_key("content") || has_key("tool_calls"))) || (has_key("from") && has_key("value"));
}

}  // namespace finetune
