// Values as Python's str() and json.dumps() write them.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "chat/jinja/value.hpp"

namespace finetune::jinja {

// str(value) and repr(value), which last as long as the rendering.
std::string_view to_text(Heap& heap, const Value& value);
std::string_view to_repr(Heap& heap, const Value& value);

struct JsonStyle {
  bool ensure_ascii = false;
  bool sort_keys = false;
  std::optional<std::string_view> indent;
  std::string_view item_separator = ", ";
  std::string_view key_separator = ": ";
};

std::string to_json(Heap& heap, const Value& value, const JsonStyle& style);

}  // namespace finetune::jinja
