// Lists and objects that a data set keeps as text: JSON, or the repr of Python and NumPy that pandas writes to a CSV.
#pragma once

#include "core/json.hpp"

namespace finetune {

// `where` opens the message of the InputError for text that is neither.
Json parse_literal(std::string_view text, const std::string& where);

// Whether text opens as a list of messages, in JSON or Python's repr.
bool spells_messages(std::string_view text);

}  // namespace finetune
