// Tools and their calls as chat templates take them, from the ways in which data sets spell them.
#pragma once

#include "core/json.hpp"

namespace finetune {

// `given` is a call or a list of calls. Each becomes {"type": "function", "function": {"name", "arguments"}}, with an
// object for its arguments. If `keep_flat`, one that has no "function" is not put inside one.
Json read_tool_calls(const Json& given, bool keep_flat, const std::string& where);

// Puts each bare {"name", "parameters"} of a list inside {"type": "function", "function": ...}.
Json functions_as_tools(Json functions);

}  // namespace finetune
