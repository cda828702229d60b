#include "chat/jinja/printing.hpp"

#include <algorithm>
#include <cmath>
#include <vector>

#include "chat/jinja/operators.hpp"
#include "chat/jinja/strings.hpp"
#include "core/error.hpp"
#include "unicode/utf8.hpp"

namespace finetune::jinja {
namespace {

std::string number_text(const Value& number) {
  if (number.is(Kind::integer)) return std::to_string(number.as_integer());
  if (std::isnan(number.as_real())) return "nan";
  // fmt chooses the same digits as Python, and changes to an exponent at the same sizes.
  const std::string text = fmt::format("{}", number.as_real());
  return text.find_first_of(".ei") == kNowhere ? text + ".0" : text;
}

void write_quoted(std::string& out, std::string_view text) {
  const char quote = text.find('\'') != kNowhere && text.find('"') == kNowhere ? '"' : '\'';
  out += quote;
  for (size_t offset = 0; offset < text.size();) {
    const char32_t character = next_character(text, offset);
    if (const size_t named = std::u32string_view(U"\n\r\t").find(character); named != kNowhere) {
      out += {'\\', "nrt"[named]};
      continue;
    }
    if (character == '\\' || character == static_cast<char32_t>(quote)) out += '\\';
    append(out, is_printable(character) ? to_utf8(character) : hex_escape(character));
  }
  out += quote;
}

void write_repr(Heap& heap, std::string& out, const Value& value) {
  const Heap::Level level(heap);
  const char* separator = "";
  switch (value.kind()) {
    case Kind::undefined:
      return append(out, "Undefined");
    case Kind::none:
      return append(out, "None");
    case Kind::boolean:
      return append(out, value.truth() ? "True" : "False");
    case Kind::integer:
    case Kind::real:
      return append(out, number_text(value));
    case Kind::text:
      return write_quoted(out, value.as_text());
    case Kind::list:
    case Kind::tuple:
      out += value.is(Kind::list) ? '[' : '(';
      for (const Value& item : value.items()) {
        out += std::exchange(separator, ", ");
        write_repr(heap, out, item);
      }
      return append(out, value.is(Kind::list) ? "]" : value.items().size() == 1 ? ",)" : ")");
    case Kind::dict:
      out += '{';
      for (const Entry& entry : value.entries()) {
        out += std::exchange(separator, ", ");
        write_repr(heap, out, entry.key);
        out += ": ";
        write_repr(heap, out, entry.value);
      }
      return append(out, "}");
    default:
      refuse("printing " + value.description());
  }
}

class JsonWriter {
 public:
  JsonWriter(Heap& heap, const JsonStyle& style, std::string& out) : heap_(heap), style_(style), out_(out) {}

  void write(const Value& value, int depth) {
    const Heap::Level level(heap_);
    if (value.is(Kind::text)) return write_string(value.as_text());
    if (value.is(Kind::list) || value.is(Kind::tuple)) {
      return write_group("[]", value.items(), depth, [&](const Value& item) { write(item, depth + 1); });
    }
    if (!value.is(Kind::dict)) return append(out_, scalar(value));

    Entries entries = value.entries();
    std::vector<Entry> sorted;
    if (style_.sort_keys) {
      sorted.assign(entries.begin(), entries.end());
      std::stable_sort(sorted.begin(), sorted.end(), [&](const Entry& left, const Entry& right) {
        return std::is_lt(order(heap_, left.key, right.key));
      });
      entries = sorted;
    }
    write_group("{}", entries, depth, [&](const Entry& entry) {
      entry.key.is(Kind::text) ? write_string(entry.key.as_text()) : write_string(scalar(entry.key));
      append(out_, style_.key_separator);
      write(entry.value, depth + 1);
    });
  }

 private:
  static std::string scalar(const Value& value) {
    if (value.is(Kind::none)) return "null";
    if (value.is(Kind::boolean)) return value.truth() ? "true" : "false";
    if (!value.is_number()) throw InputError("{} cannot be written as JSON", value.description());
    if (std::isnan(value.as_real())) return "NaN";
    if (std::isinf(value.as_real())) return value.as_real() < 0 ? "-Infinity" : "Infinity";
    return number_text(value);
  }

  template <class Member, class Write>
  void write_group(const char* brackets, std::span<const Member> members, int depth, Write write_member) {
    out_ += brackets[0];
    for (const Member& member : members) {
      if (&member != members.data()) append(out_, style_.item_separator);
      start_line(depth + 1);
      write_member(member);
    }
    if (!members.empty()) start_line(depth);
    out_ += brackets[1];
  }

  void start_line(int depth) {
    if (!style_.indent) return;
    out_ += '\n';
    for (int level = 0; level < depth; ++level) append(out_, *style_.indent);
  }

  void write_string(std::string_view text) {
    out_ += '"';
    for (size_t offset = 0; offset < text.size();) {
      const auto byte = static_cast<unsigned char>(text[offset]);
      if (byte >= ' ' && byte != '"' && byte != '\\' && (byte < 0x7f || !style_.ensure_ascii)) {
        out_ += text[offset++];
      } else {
        append(out_, escape(next_character(text, offset)));
      }
    }
    append(out_, "\"");
  }

  static std::string escape(std::uint32_t code) {
    if (const size_t named = std::u32string_view(U"\"\\\b\f\n\r\t").find(code); named != kNowhere) {
      return {'\\', "\"\\bfnrt"[named]};
    }
    if (code < 0x10000) return fmt::format("\\u{:04x}", code);
    return escape(0xd800 + ((code - 0x10000) >> 10 & 0x3ff)) + escape(0xdc00 + (code & 0x3ff));
  }

  Heap& heap_;
  const JsonStyle& style_;
  std::string& out_;
};

}  // namespace

std::string_view to_text(Heap& heap, const Value& value) {
  if (value.is(Kind::text)) return value.as_text();
  if (value.is(Kind::undefined)) return "";
  return to_repr(heap, value);
}

std::string_view to_repr(Heap& heap, const Value& value) {
  std::string out;
  write_repr(heap, out, value);
  return heap.text(out).as_text();
}

std::string to_json(Heap& heap, const Value& value, const JsonStyle& style) {
  std::string out;
  JsonWriter(heap, style, out).write(value, 0);
  return out;
}

}  // namespace finetune::jinja
