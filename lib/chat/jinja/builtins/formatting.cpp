#include "chat/jinja/builtins/formatting.hpp"

#include <algorithm>
#include <charconv>

#include "chat/jinja/operators.hpp"
#include "chat/jinja/printing.hpp"
#include "chat/jinja/strings.hpp"
#include "core/error.hpp"

namespace finetune::jinja {
namespace {

constexpr std::string_view kDigits = "0123456789";

// Removes and returns the first `count` bytes, or all.
std::string_view take(std::string_view& rest, size_t count) {
  const std::string_view first = rest.substr(0, count);
  rest.remove_prefix(first.size());
  return first;
}

// fmt's language for widths and precisions is Python's.
std::string with_spec(Heap& heap, const Value& value, const std::string& spec) {
  if (spec.empty()) return std::string(to_text(heap, value));
  const std::string named = fmt::format("the format '{}'", spec.substr(0, 80));
  for (std::string_view rest = spec; !rest.empty(); take(rest, 1)) {
    if (take(rest, rest.find_first_not_of(kDigits)).size() > 4) refuse(named);
  }
  const auto print = [&](const auto& plain) { return fmt::format(fmt::runtime("{:" + spec + "}"), plain); };
  try {
    if (value.is(Kind::text)) return print(value.as_text());
    const bool real = value.is(Kind::real) || std::string_view("eEfFgG").find(spec.back()) != kNowhere;
    return real ? print(value.as_real()) : print(value.as_integer());
  } catch (const fmt::format_error&) {
    refuse(named);
  }
}

// `rest` starts after the "%" and any name, and loses the conversion.
std::string convert(Heap& heap, std::string_view& rest, Value value) {
  const std::string_view flags = take(rest, rest.find_first_not_of("-+ 0#"));
  const std::string_view size = take(rest, rest.find_first_not_of(".0123456789"));
  const std::string_view letter = take(rest, 1);
  const auto has = [&](char flag) { return flags.find(flag) != kNowhere; };
  std::string spec = has('-') ? "<" : "";
  if (letter == "s" || letter == "r") {
    value = Value::text(letter == "s" ? to_text(heap, value) : to_repr(heap, value));
    return with_spec(heap, value, (has('-') ? "<" : ">") + std::string(size));
  }
  if (letter.empty() || std::string_view("dioxXeEfFgG").find(letter) == kNowhere) refuse("this use of '%' in a format");
  const bool whole = letter == "d" || letter == "i";
  if (whole && value.is(Kind::real) && std::abs(value.as_real()) < 0x1p63) {
    value = Value::integer(static_cast<std::int64_t>(value.as_real()));
  }
  if (!value.is_number()) value.fail_kind("a number");
  spec += has('+') ? "+" : has(' ') ? " " : "";
  spec += has('#') ? "#" : "";
  spec += has('0') && !has('-') ? "0" : "";
  return with_spec(heap, value, spec.append(size).append(whole ? "d" : letter));
}

const Value& named_value(Heap& heap, Entries named, std::string_view name) {
  const Value* value = find_entry(heap, named, Value::text(name));
  if (!value) throw InputError("a format is given no value for '{}'", name.substr(0, 80));
  return *value;
}

const Value& numbered_value(Items values, size_t index) {
  if (index >= values.size()) throw InputError("a format is given too few values");
  return values[index];
}

}  // namespace

std::string format_percent(Heap& heap, std::string_view pattern, const Value& values) {
  const Items positional = values.is(Kind::tuple) ? values.items() : Items(&values, 1);
  std::string out;
  size_t next = 0;
  while (true) {
    append(out, take(pattern, pattern.find('%')));
    if (take(pattern, 1).empty()) break;
    heap.spend(8);
    if (pattern.starts_with('%')) {
      out += take(pattern, 1);
    } else if (pattern.starts_with('(')) {
      if (!values.is(Kind::dict)) values.fail_kind("a dict");
      const std::string_view name = take(pattern, pattern.find(')')).substr(1);
      take(pattern, 1);
      append(out, convert(heap, pattern, named_value(heap, values.entries(), name)));
    } else {
      append(out, convert(heap, pattern, numbered_value(positional, next++)));
    }
  }
  if (next < positional.size() && !values.is(Kind::dict)) throw InputError("a format is given too many values");
  return out;
}

std::string format_braces(Heap& heap, std::string_view pattern, Items positional, Entries named) {
  std::string out;
  for (size_t next = 0;;) {
    append(out, take(pattern, pattern.find_first_of("{}")));
    const std::string_view brace = take(pattern, 1);
    if (brace.empty()) return out;
    heap.spend(8);
    if (pattern.starts_with(brace)) {
      out += take(pattern, 1);
      continue;
    }
    std::string_view field = take(pattern, pattern.find('}'));
    if (brace == "}" || take(pattern, 1).empty()) throw InputError("a format has a single '{}'", brace);
    const std::string_view name = take(field, field.find_first_of("!:"));
    if (name.find_first_of(".[") != kNowhere) refuse("looking inside a value in a format");
    size_t index = name.empty() ? next++ : 0;
    const bool numbered = std::from_chars(name.begin(), name.end(), index).ptr == name.end();
    Value value = numbered ? numbered_value(positional, index) : named_value(heap, named, name);
    if (field.starts_with('!'))
      value = Value::text(take(field, 2) == "!s" ? to_text(heap, value) : to_repr(heap, value));
    take(field, 1);
    append(out, with_spec(heap, value, std::string(field)));
  }
}

Value escape_html(Heap& heap, const Value& value) {
  if (value.is_markup()) return value;
  static constexpr std::string_view kEntities[] = {"&amp;", "&lt;", "&gt;", "&#39;", "&#34;"};
  std::string out;
  for (const char& byte : to_text(heap, value)) {
    const size_t special = std::string_view("&<>'\"").find(byte);
    append(out, special == kNowhere ? std::string_view(&byte, 1) : kEntities[special]);
  }
  return Value::markup(heap.text(out).as_text());
}

}  // namespace finetune::jinja
