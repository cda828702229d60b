// Jinja's filters, which follow "|", for strings and numbers.
#include <algorithm>
#include <charconv>
#include <cmath>
#include <nlohmann/json.hpp>

#include "chat/jinja/builtins/builtins.hpp"
#include "chat/jinja/builtins/formatting.hpp"
#include "chat/jinja/json_values.hpp"
#include "chat/jinja/operators.hpp"
#include "chat/jinja/printing.hpp"
#include "chat/jinja/strings.hpp"
#include "core/error.hpp"
#include "unicode/utf8.hpp"

namespace finetune::jinja {
namespace {

std::string_view text_of(const Call& call) { return to_text(call.heap, call.self); }

// An indentation, given as a string or a count of spaces.
std::string_view indentation(Heap& heap, const Value& width) {
  return (width.is(Kind::text) ? width : apply(heap, Operator::multiply, Value::text(" "), width)).as_text();
}

Value as_safe_as_self(const Call& call, std::string_view text) {
  return call.self.is_markup() ? Value::markup(text) : Value::text(text);
}

Value trim(const Call& call) {
  const auto [characters] = call.take({"chars"});
  const auto unwanted = is_given(characters) ? std::optional(characters->as_text()) : std::nullopt;
  return as_safe_as_self(call, strip(text_of(call), Ends::both, unwanted));
}

template <std::string (*kChange)(std::string_view)>
Value recased(const Call& call) {
  return call.heap.text(kChange(to_text(call.heap, call.alone())));
}

std::string to_title(std::string_view text) {
  std::string out;
  size_t word = 0;
  for (size_t offset = 0; offset < text.size();) {
    const char32_t character = next_character(text, offset);
    if (offset < text.size() && !is_space(character) && std::u32string_view(U"-({[<").find(character) == kNowhere) {
      continue;
    }
    const std::string_view whole = text.substr(word, offset - word);
    const size_t first = skip_characters(whole, 1);
    out += to_upper(whole.substr(0, first)) + to_lower(whole.substr(first));
    word = offset;
  }
  return out;
}

Value replaced(const Call& call) {
  const auto [old_part, new_part, most] = call.take({"old", "new", "count"}, 2);
  return call.heap.text(replace(text_of(call), to_text(call.heap, *old_part), to_text(call.heap, *new_part),
                                is_given(most) ? most->as_integer() : -1));
}

Value indent(const Call& call) {
  const auto [width, first, blank] = call.take({"width", "first", "blank"});
  const std::string_view margin = width ? indentation(call.heap, *width) : "    ";
  const std::string text = std::string(call.self.as_text()) + '\n';
  std::string out(is_set(first) ? margin : "");
  for (size_t offset = 0, line = 0; offset < text.size();) {
    const size_t end = offset;
    const char32_t character = next_character(text, offset);
    if (!is_line_break(character)) continue;
    if (character == '\r' && text[offset] == '\n') ++offset;
    if (line > 0) out += '\n';
    if (line > 0 && (end > line || is_set(blank))) append(out, margin);
    append(out, std::string_view(text).substr(line, end - line));
    line = offset;
  }
  return call.heap.text(out);
}

Value tojson(const Call& call) {
  const auto [ensure_ascii, width, separators, sort_keys] =
      call.take({"ensure_ascii", "indent", "separators", "sort_keys"});
  JsonStyle style;
  style.ensure_ascii = is_set(ensure_ascii);
  style.sort_keys = is_set(sort_keys);
  if (is_given(width)) {
    style.indent = indentation(call.heap, *width);
    style.item_separator = ",";
  }
  if (is_given(separators)) {
    const Items pair = iterate(call.heap, *separators);
    if (pair.size() != 2) separators->fail_kind("a pair");
    style.item_separator = pair[0].as_text();
    style.key_separator = pair[1].as_text();
  }
  return call.heap.text(to_json(call.heap, call.self, style));
}

Value fallback(const Call& call) {
  const auto [other, if_false] = call.take({"default_value", "boolean"});
  if (is_set(if_false) ? call.self.truth() : !call.self.is(Kind::undefined)) return call.self;
  return other ? *other : Value::text("");
}

template <class Number>
std::optional<Number> parse_number(std::string_view text) {
  text = strip(text, Ends::both);
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  Number number{};
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  return error == std::errc() && end == text.end() ? std::optional(number) : std::nullopt;
}

std::optional<double> real_of(const Value& value) {
  if (value.is(Kind::text)) return parse_number<double>(value.as_text());
  return value.is_number() || value.is(Kind::undefined) ? std::optional(value.as_real()) : std::nullopt;
}

Value to_real(const Call& call) {
  const auto [other] = call.take({"default"});
  const std::optional<double> number = real_of(call.self);
  return !number && other ? *other : Value::real(number.value_or(0));
}

Value to_integer(const Call& call) {
  const auto [other, base] = call.take({"default", "base"});
  if (base && base->as_integer() != 10) refuse("the filter 'int' with a base");
  if (call.self.is_whole()) return Value::integer(call.self.as_integer());
  if (call.self.is(Kind::text)) {
    if (const auto whole = parse_number<std::int64_t>(call.self.as_text())) return Value::integer(*whole);
  }
  const std::optional<double> number = real_of(call.self);
  if (!number || !std::isfinite(*number)) return other ? *other : Value::integer(0);
  if (std::abs(*number) >= 0x1p63) refuse("an integer beyond 64 bits");
  return Value::integer(static_cast<std::int64_t>(*number));
}

Value absolute(const Call& call) {
  return apply(call.heap, Operator::multiply, call.self, Value::integer(std::signbit(call.alone().as_real()) ? -1 : 1));
}

Value rounded(const Call& call) {
  const auto [precision, method] = call.take({"precision", "method"});
  const auto digits = static_cast<int>(std::clamp<std::int64_t>(precision ? precision->as_integer() : 0, -300, 300));
  const std::string_view way = method ? method->as_text() : "common";
  const double number = call.self.as_real();
  const double scale = std::pow(10.0, digits);
  if (way == "ceil") return Value::real(std::ceil(number * scale) / scale);
  if (way == "floor") return Value::real(std::floor(number * scale) / scale);
  if (way != "common") throw InputError("'round' has the methods 'common', 'ceil' and 'floor'");
  if (digits < 0) refuse("rounding to tens or more");
  if (call.self.is_whole()) return Value::integer(call.self.as_integer());
  // Python rounds the exact binary value, as printing does.
  return Value::real(parse_number<double>(fmt::format("{:.{}f}", number, digits)).value_or(number));
}

Value formatted(const Call& call) {
  const Value values = call.named.empty() ? Value::sequence(Kind::tuple, call.positional) : Value::dict(call.named);
  return call.heap.text(format_percent(call.heap, text_of(call), values));
}

Value centered(const Call& call) {
  const auto [given] = call.take({"width"});
  const Value width = given ? *given : Value::integer(80);
  return find_text_method("center")({call.heap, call.name, Value::text(text_of(call)), Items(&width, 1), {}});
}

Value truncated(const Call& call) {
  const auto [given_most, mid_word, given_end, leeway] = call.take({"length", "killwords", "end", "leeway"});
  const std::int64_t most = given_most ? given_most->as_integer() : 255;
  const Value end = given_end ? *given_end : Value::text("...");
  if (most < length(end)) throw InputError("'truncate' is given a length that its ending does not fit");
  if (length(call.self) - most <= (is_given(leeway) ? leeway->as_integer() : 5)) return call.self;
  std::string_view text = call.self.as_text();
  text = text.substr(0, skip_characters(text, most - length(end)));
  return call.heap.text(is_set(mid_word) ? text : text.substr(0, text.rfind(' ')), end.as_text());
}

Value word_count(const Call& call) {
  const std::string_view text = to_text(call.heap, call.alone());
  std::int64_t words = 0;
  bool inside = false;
  for (size_t offset = 0; offset < text.size();) {
    const char32_t character = next_character(text, offset);
    const bool was_inside = std::exchange(inside, is_letter(character) || is_numeral(character) || character == '_');
    words += inside && !was_inside;
  }
  return Value::integer(words);
}

Value attribute(const Call& call) {
  const std::string_view name = call.take({"name"}, 1)[0]->as_text();
  if (!call.self.is(Kind::dict)) return get_attribute(call.heap, call.self, name);
  return find_method(call.heap, call.self, name).value_or(Value::undefined(name));
}

// transformers has no such filter, but templates that were written for other engines use it.
Value parsed(const Call& call) {
  call.heap.spend(call.alone().as_text().size());
  return copy_of_json(call.heap, parse_json(call.self.as_text(), "the text given to 'from_json'"));
}

Value escaped(const Call& call) { return escape_html(call.heap, call.alone()); }

Value missing_filter(const Call& call) { refuse(fmt::format("the filter '{}'", call.name.substr(0, 80))); }

constexpr Builtin kFilters[] = {
    {"abs", absolute},
    {"attr", attribute},
    {"capitalize", recased<capitalize>},
    {"center", centered},
    {"d", fallback},
    {"default", fallback},
    {"e", escaped},
    {"escape", escaped},
    {"float", to_real},
    {"forceescape", [](const Call& call) { return escape_html(call.heap, Value::text(text_of(call))); }},
    {"format", formatted},
    {"from_json", parsed},
    {"fromjson", parsed},
    {"indent", indent},
    {"int", to_integer},
    {"lower", recased<to_lower>},
    {"replace", replaced},
    {"round", rounded},
    {"safe", [](const Call& call) { return Value::markup(to_text(call.heap, call.alone())); }},
    {"string", [](const Call& call) { return as_safe_as_self(call, to_text(call.heap, call.alone())); }},
    {"title", recased<to_title>},
    {"tojson", tojson},
    {"trim", trim},
    {"truncate", truncated},
    {"upper", recased<to_upper>},
    {"wordcount", word_count}};

}  // namespace

Native find_filter(std::string_view name) {
  if (const Native filter = find_builtin(kFilters, name)) return filter;
  const Native filter = find_sequence_filter(name);
  return filter ? filter : missing_filter;
}

bool has_filter(std::string_view name) { return find_filter(name) != missing_filter; }

}  // namespace finetune::jinja
