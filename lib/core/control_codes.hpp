// Users' text may hold codes that a terminal would obey.
#pragma once

#include <string>
#include <string_view>

namespace finetune {

// Spells out each control character but the newline and the tab, as in \x1b.
std::string escape_controls(std::string_view text);

// The same for the text of JSON, which has escaped those below the space already. It keeps its value.
std::string escape_controls_in_json(std::string_view json);

}  // namespace finetune
