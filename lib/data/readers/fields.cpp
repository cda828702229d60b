#include "data/readers/fields.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/error.hpp"
#include "data/readers/columns.hpp"
#include "data/readers/literal.hpp"
#include "data/readers/text_stream.hpp"

namespace finetune {

std::optional<RowKind> kind_of_row(const std::vector<std::string>& fields, const std::string& text_field) {
  const auto has = [&](std::string_view name) { return std::find(fields.begin(), fields.end(), name) != fields.end(); };
  if (has("input_ids")) return RowKind::ids;
  if (text_field != "text" && has(lower_case(text_field))) return RowKind::text;
  if (has("messages")) return RowKind::messages;
  if (has("conversations")) return RowKind::conversations;
  if (has("prompt") && has("completion")) return RowKind::completion;
  if (has("instruction") && (has("output") || has("response"))) return RowKind::instruction;
  return has(lower_case(text_field)) ? std::optional(RowKind::text) : std::nullopt;
}

const Json& field_of(const Json& row, std::string_view name) {
  static const Json kAbsent;
  if (!row.is_object()) return kAbsent;
  const Json* found = &kAbsent;
  for (const auto& [key, value] : row.get_ref<const Json::object_t&>()) {
    if (key.size() != name.size() || value.is_null()) continue;
    if (key == name) return value;
    if (lower_case(key) == lower_case(name)) found = &value;
  }
  return *found;
}

bool is_pair(const Json& row) {
  const auto is_answer = [](const Json& value) { return value.is_string() || value.is_structured(); };
  return is_answer(field_of(row, "chosen")) && is_answer(field_of(row, "rejected"));
}

bool is_vacant(const Json& value) {
  if (!value.is_string()) return value.empty();
  const auto& text = value.get_ref<const std::string&>();
  return text.empty() || text == "[]" || text == "{}";
}

std::optional<bool> truth_of(const Json& value) {
  if (value.is_null() || value.is_structured()) return std::nullopt;
  const std::string word = lower_case(without_blanks(value.is_string() ? value.get<std::string>() : dump_json(value)));
  if (word == "true" || word == "1" || word == "1.0") return true;
  if (word == "false" || word == "0" || word == "0.0") return false;
  return std::nullopt;
}

Fields::Fields(const Json& object, std::string where) : object_(object), where_(std::move(where)) {
  expect(object.is_object(), "only an object has fields");
}

// Data sets that mix kinds of rows fill the fields of the other kinds with null, and tables leave them empty.
RowKind Fields::kind(const std::string& text_field) const {
  std::vector<std::string> given;
  std::vector<std::string> filled;
  for (const auto& [name, value] : object_.get_ref<const Json::object_t&>()) {
    given.push_back(value.is_null() ? name + ": null" : lower_case(name));
    const std::string& key = given.back();
    const bool asked_for = text_field != "text" && key == lower_case(text_field);
    if (asked_for || !is_vacant(value)) filled.push_back(key);
  }
  // One half of a pair may well be empty.
  for (const auto& [one, other] : {std::pair("prompt", "completion"), std::pair("instruction", "output")}) {
    if (peek(one).is_null() || peek(other).is_null() || (is_vacant(peek(one)) && is_vacant(peek(other)))) continue;
    filled.insert(filled.end(), {one, other});
  }
  if (const auto kind = kind_of_row(filled, text_field)) return *kind;
  if (const auto kind = kind_of_row(given, text_field)) return *kind;
  refuse_fields(where_ + ": the row", object_, text_field);
}

std::string_view Fields::spelling(Names names) const {
  const auto* found = std::find_if(names.begin(), names.end(), [&](auto name) { return !is_vacant(peek(name)); });
  if (found != names.end()) return *found;
  found = std::find_if(names.begin(), names.end(), [&](auto name) { return !peek(name).is_null(); });
  return found != names.end() ? *found : *names.begin();
}

const Json& Fields::take(std::string_view name) {
  const Json& value = peek(name);
  if (!value.is_null()) taken_.push_back(&value);
  return value;
}

const std::string& Fields::take_text(std::string_view name) {
  const Json& text = take(name);
  if (text.is_string()) return text.get_ref<const std::string&>();
  throw InputError("{}: \"{}\" is a JSON {}, not a string; fix or remove the row", where_, name, text.type_name());
}

std::string Fields::take_optional_text(std::string_view name) { return peek(name).empty() ? "" : take_text(name); }

Json Fields::take_structure(std::string_view name) {
  const Json& value = take(name);
  if (!value.is_string()) return value.empty() ? Json() : value;
  const std::string_view text = without_blanks(value.get_ref<const std::string&>());
  const Json parsed = text.empty() ? Json() : parse_literal(text, fmt::format("{}: \"{}\"", where_, name));
  return parsed.empty() ? Json() : parsed;
}

std::vector<Fields::Field> Fields::rest() const {
  std::vector<Field> fields;
  for (const auto& [name, value] : object_.get_ref<const Json::object_t&>()) {
    if (!value.is_null() && std::find(taken_.begin(), taken_.end(), &value) == taken_.end()) {
      fields.push_back({name, value});
    }
  }
  return fields;
}

void Fields::refuse_media(Names names) const {
  for (const std::string_view name : names) {
    const Json& value = peek(name);
    if (is_vacant(value) || value.is_number() || truth_of(value).has_value()) continue;
    throw InputError(
        "{} has \"{}\", but images, audio and video are not implemented; remove the row, or the field if the text "
        "stands without it",
        where_, name);
  }
}

}  // namespace finetune
