#include "data/examples/tool_calls.hpp"

#include <nlohmann/json.hpp>

#include "core/error.hpp"
#include "data/readers/fields.hpp"
#include "data/readers/literal.hpp"

namespace finetune {
namespace {

Json fields_with_values(const Json& object) {
  Json kept = Json::object();
  for (const auto& [name, value] : object.get_ref<const Json::object_t&>()) {
    if (!value.is_null()) kept[name] = value;
  }
  return kept;
}

Json read_called_function(const Json& given, const std::string& where) {
  const Json& name = field_of(given, "name");
  if (!name.is_string() || is_vacant(name)) {
    throw InputError(R"({} has a call with no "name"; write it as {{"name": ..., "arguments": {{...}}}})", where);
  }
  Fields fields(given, where);
  const std::string key(fields.spelling({"arguments", "parameters", "args", "input"}));
  Json arguments = fields.take_structure(key);
  // Text that was encoded twice.
  if (arguments.is_string()) arguments = parse_literal(arguments.get<std::string>(), where + ": \"arguments\"");
  if (!arguments.is_null() && !arguments.is_object()) {
    throw InputError("{} calls {:.40} with a JSON {}; give its \"arguments\" as an object", where, dump_json(name),
                     arguments.type_name());
  }
  Json function = fields_with_values(given);
  if (key != "arguments") function.erase(key);
  function["name"] = name;
  function["arguments"] = arguments.is_null() ? Json::object() : std::move(arguments);
  return function;
}

// The keys keep their order, since a template may print a call whole.
Json read_tool_call(const Json& given, bool keep_flat, const std::string& where) {
  if (const Json& function = field_of(given, "function"); !function.is_null()) {
    Json call = fields_with_values(given);
    call["function"] = read_called_function(function, where);
    call.emplace("type", "function");
    return call;
  }
  Json function = read_called_function(given, where);
  if (keep_flat) return function;
  Json call = {{"type", "function"}, {"function", {{"name", function["name"]}, {"arguments", function["arguments"]}}}};
  if (function.contains("id")) call["id"] = function["id"];
  return call;
}

}  // namespace

Json read_tool_calls(const Json& given, bool keep_flat, const std::string& where) {
  Json calls = Json::array();
  if (given.is_array()) {
    for (const Json& call : given) calls.push_back(read_tool_call(call, keep_flat, where));
  } else {
    calls.push_back(read_tool_call(given, keep_flat, where));
  }
  return calls;
}

Json functions_as_tools(Json functions) {
  if (!functions.is_array()) functions = Json::array({functions});
  for (Json& function : functions) {
    if (function.contains("name") && !function.contains("type")) {
      function = Json{{"type", "function"}, {"function", function}};
    }
  }
  return functions;
}

}  // namespace finetune
