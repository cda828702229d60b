// Python's ways of putting values into a string.
#pragma once

#include <string>
#include <string_view>

#include "chat/jinja/value.hpp"

namespace finetune::jinja {

// pattern % values
std::string format_percent(Heap& heap, std::string_view pattern, const Value& values);
// pattern.format(*positional, **named)
std::string format_braces(Heap& heap, std::string_view pattern, Items positional, Entries named);
// markupsafe.escape, which leaves a safe string as it is.
Value escape_html(Heap& heap, const Value& value);

}  // namespace finetune::jinja
