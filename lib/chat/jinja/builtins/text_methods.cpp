// The methods of strings.
#include <algorithm>
#include <vector>

#include "chat/jinja/builtins/builtins.hpp"
#include "chat/jinja/builtins/formatting.hpp"
#include "chat/jinja/operators.hpp"
#include "chat/jinja/strings.hpp"
#include "core/error.hpp"
#include "unicode/utf8.hpp"

namespace finetune::jinja {
namespace {

template <Ends kEnds>
Value stripped(const Call& call) {
  const auto [characters] = call.take({"chars"});
  const auto unwanted = is_given(characters) ? std::optional(characters->as_text()) : std::nullopt;
  return Value::text(strip(call.self.as_text(), kEnds, unwanted));
}

template <std::string (*kChange)(std::string_view)>
Value recased(const Call& call) {
  return call.heap.text(kChange(call.alone().as_text()));
}

// A search's argument, and the part of the string between its optional start and end.
struct Search {
  explicit Search(const Call& call) {
    const auto [given, start, end] = call.take({"sub", "start", "end"}, 1);
    const auto slice = [&](const Value* from, const Value* to) {
      return get_slice(call.heap, call.self, from ? *from : Value::none(), to ? *to : Value::none(), Value::none());
    };
    sought = *given;
    text = (start || end ? slice(start, end) : call.self).as_text();
    skipped = is_given(start) ? length(slice(nullptr, start)) : 0;
  }

  Value sought;
  std::string_view text;
  std::int64_t skipped = 0;  // characters before `text`
};

template <Ends kEnd>
Value has_affix(const Call& call) {
  const Search search(call);
  const std::string_view text = search.text;
  const Value& affixes = search.sought;
  return Value::boolean(
      std::ranges::any_of(affixes.is(Kind::tuple) ? affixes.items() : Items(&affixes, 1), [&](const Value& affix) {
        call.heap.spend(1 + affix.as_text().size() / 16);
        return kEnd == Ends::left ? text.starts_with(affix.as_text()) : text.ends_with(affix.as_text());
      }));
}

// The offsets between which the separator nearest to one end lies. Without a separator, that is a white space.
std::optional<std::pair<size_t, size_t>> find_separator(Heap& heap, std::string_view text, const Value* separator,
                                                        Ends from) {
  if (separator) {
    const std::string_view part = separator->as_text();
    const size_t at = from == Ends::left ? find_text(text, part) : text.rfind(part);
    // rfind may compare all of `part` at each place that it passes.
    if (from == Ends::right) heap.spend((text.size() - (at == kNowhere ? 0 : at)) * (part.size() / 16));
    return at == kNowhere ? std::nullopt : std::optional(std::pair(at, at + part.size()));
  }
  for (size_t offset = from == Ends::left ? 0 : text.size(); offset != (from == Ends::left ? text.size() : 0);) {
    const size_t before = offset;
    if (is_space(from == Ends::left ? next_character(text, offset) : previous_character(text, offset))) {
      return std::minmax(before, offset);
    }
  }
  return std::nullopt;
}

template <Ends kFrom>
Value split(const Call& call) {
  const auto [given, most] = call.take({"sep", "maxsplit"});
  const Value* separator = is_given(given) ? given : nullptr;
  if (separator && separator->as_text().empty()) throw InputError("'{}' is given an empty separator", call.name);
  std::string_view rest = call.self.as_text();
  std::vector<Value> parts;
  while (true) {
    if (!separator) rest = strip(rest, kFrom);
    if (most && most->as_integer() == std::ssize(parts)) break;
    const auto gap = find_separator(call.heap, rest, separator, kFrom);
    if (!gap) break;
    call.heap.spend(8);
    const std::string_view before = rest.substr(0, gap->first);
    const std::string_view after = rest.substr(gap->second);
    parts.push_back(Value::text(kFrom == Ends::left ? before : after));
    rest = kFrom == Ends::left ? after : before;
  }
  if (separator || !rest.empty()) parts.push_back(Value::text(rest));
  if (kFrom == Ends::right) std::reverse(parts.begin(), parts.end());
  return call.heap.sequence(Kind::list, parts);
}

Value replaced(const Call& call) {
  const auto [old_part, new_part, most] = call.take({"old", "new", "count"}, 2);
  return call.heap.text(
      replace(call.self.as_text(), old_part->as_text(), new_part->as_text(), most ? most->as_integer() : -1));
}

template <Ends kFrom, bool kRequired>
Value find(const Call& call) {
  const Search search(call);
  const auto found = find_separator(call.heap, search.text, &search.sought, kFrom);
  if (!found && kRequired) throw InputError("'{}' does not find its text", call.name);
  return Value::integer(found ? search.skipped + length(Value::text(search.text.substr(0, found->first))) : -1);
}

template <Ends kFrom>
Value partition(const Call& call) {
  const Value* separator = call.take({"sep"}, 1)[0];
  if (separator->as_text().empty()) throw InputError("'{}' is given an empty separator", call.name);
  const std::string_view text = call.self.as_text();
  const size_t edge = kFrom == Ends::left ? text.size() : 0;
  const auto [begin, end] = find_separator(call.heap, text, separator, kFrom).value_or(std::pair(edge, edge));
  return call.heap.sequence(Kind::tuple,
                            std::array{Value::text(text.substr(0, begin)), Value::text(text.substr(begin, end - begin)),
                                       Value::text(text.substr(end))});
}

Value count(const Call& call) {
  const Search search(call);
  const std::string_view text = search.text;
  const std::string_view part = search.sought.as_text();
  if (part.empty()) return Value::integer(length(Value::text(text)) + 1);
  std::int64_t found = 0;
  for (size_t at = find_text(text, part); at != kNowhere; at = find_text(text, part, at + part.size())) ++found;
  call.heap.spend(found);
  return Value::integer(found);
}

Value join(const Call& call) {
  const Items parts = iterate(call.heap, *call.take({"iterable"}, 1)[0]);
  call.heap.spend(parts.size());
  std::string text;
  for (const Value& part : parts) {
    if (&part != parts.data()) append(text, call.self.as_text());
    append(text, part.as_text());
  }
  return call.heap.text(text);
}

template <Ends kEnd>
Value without_affix(const Call& call) {
  const std::string_view affix = call.take({"affix"}, 1)[0]->as_text();
  std::string_view text = call.self.as_text();
  if (kEnd == Ends::left && text.starts_with(affix)) text.remove_prefix(affix.size());
  if (kEnd == Ends::right && text.ends_with(affix)) text.remove_suffix(affix.size());
  return Value::text(text);
}

Value split_lines(const Call& call) {
  const bool keeps_ends = is_set(call.take({"keepends"})[0]);
  const std::string_view text = call.self.as_text();
  std::vector<Value> lines;
  size_t line = 0;
  for (size_t offset = 0; offset < text.size();) {
    const size_t end = offset;
    if (!is_line_break(next_character(text, offset))) continue;
    if (text.substr(end).starts_with("\r\n")) ++offset;
    call.heap.spend(8);
    lines.push_back(Value::text(text.substr(line, (keeps_ends ? offset : end) - line)));
    line = offset;
  }
  if (line < text.size()) lines.push_back(Value::text(text.substr(line)));
  return call.heap.sequence(Kind::list, lines);
}

// `kSides` is where the padding goes.
template <Ends kSides>
Value padded(const Call& call) {
  const auto [width, filler] = call.take({"width", "fillchar"}, 1);
  const std::int64_t spare = std::max(width->as_integer(), length(call.self)) - length(call.self);
  const std::int64_t half = spare / 2 + (spare & width->as_integer() & 1);
  const std::int64_t before = kSides == Ends::both ? half : kSides == Ends::left ? spare : 0;
  const Value fill = filler ? *filler : Value::text(" ");
  const auto padding = [&](std::int64_t count) {
    return apply(call.heap, Operator::multiply, fill, Value::integer(count)).as_text();
  };
  return call.heap.text(call.heap.text(padding(before), call.self.as_text()).as_text(), padding(spare - before));
}

Value zero_filled(const Call& call) {
  const std::string_view text = call.self.as_text();
  const int sign = text.starts_with('-') || text.starts_with('+') ? 1 : 0;
  const std::int64_t width = std::max<std::int64_t>(call.take({"width"}, 1)[0]->as_integer(), 0);
  const std::array arguments = {Value::integer(width - sign), Value::text("0")};
  const Value digits = padded<Ends::left>({call.heap, call.name, Value::text(text.substr(sign)), arguments, {}});
  return call.heap.text(text.substr(0, sign), digits.as_text());
}

// Unlike the filter's, this one's words are runs of letters that have case.
std::string to_title(std::string_view text) {
  std::string out;
  size_t word = 0;
  for (size_t offset = 0; offset < text.size();) {
    const std::string character = to_utf8(next_character(text, offset));
    if (offset < text.size() && to_upper(character) != to_lower(character)) continue;
    out += capitalize(text.substr(word, offset - word));
    word = offset;
  }
  return out;
}

template <bool (*kHolds)(char32_t), bool kWhenEmpty = false>
Value every_character(const Call& call) {
  const std::string_view text = call.alone().as_text();
  for (size_t offset = 0; offset < text.size();) {
    if (!kHolds(next_character(text, offset))) return Value::boolean(false);
  }
  return Value::boolean(kWhenEmpty || !text.empty());
}

bool is_ascii(char32_t character) { return character < 0x80; }
bool is_alphanumeric(char32_t character) { return is_letter(character) || is_numeral(character); }

template <bool kUpper>
Value has_one_case(const Call& call) {
  const std::string_view text = call.alone().as_text();
  return Value::boolean((to_upper(text) == text) == kUpper && (to_lower(text) == text) != kUpper);
}

Value formatted(const Call& call) {
  return call.heap.text(format_braces(call.heap, call.self.as_text(), call.positional, call.named));
}

constexpr Builtin kMethods[] = {{"strip", stripped<Ends::both>},
                                {"lstrip", stripped<Ends::left>},
                                {"rstrip", stripped<Ends::right>},
                                {"startswith", has_affix<Ends::left>},
                                {"endswith", has_affix<Ends::right>},
                                {"removeprefix", without_affix<Ends::left>},
                                {"removesuffix", without_affix<Ends::right>},
                                {"split", split<Ends::left>},
                                {"rsplit", split<Ends::right>},
                                {"splitlines", split_lines},
                                {"partition", partition<Ends::left>},
                                {"rpartition", partition<Ends::right>},
                                {"upper", recased<to_upper>},
                                {"lower", recased<to_lower>},
                                {"capitalize", recased<capitalize>},
                                {"title", recased<to_title>},
                                {"replace", replaced},
                                {"find", find<Ends::left, false>},
                                {"rfind", find<Ends::right, false>},
                                {"index", find<Ends::left, true>},
                                {"rindex", find<Ends::right, true>},
                                {"count", count},
                                {"join", join},
                                {"format", formatted},
                                {"center", padded<Ends::both>},
                                {"ljust", padded<Ends::right>},
                                {"rjust", padded<Ends::left>},
                                {"zfill", zero_filled},
                                {"isalnum", every_character<is_alphanumeric>},
                                {"isalpha", every_character<is_letter>},
                                {"isascii", every_character<is_ascii, true>},
                                {"isdecimal", every_character<is_decimal>},
                                {"isdigit", every_character<is_decimal>},
                                {"isnumeric", every_character<is_numeral>},
                                {"isprintable", every_character<is_printable, true>},
                                {"isspace", every_character<is_space>},
                                {"islower", has_one_case<false>},
                                {"isupper", has_one_case<true>}};

}  // namespace

Native find_text_method(std::string_view name) { return find_builtin(kMethods, name); }

}  // namespace finetune::jinja
