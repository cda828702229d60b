#include "formats/json_node.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/error.hpp"
#include "core/json_fault.hpp"
#include "formats/model_file.hpp"

namespace finetune {
namespace {

using nlohmann::json;

// Searching for the value once it has failed spares every healthy value from carrying its path.
std::optional<std::string> path_to(const json& from, const json* target, int levels) {
  if (&from == target) return "";
  if (!from.is_structured() || levels == 0) return std::nullopt;
  for (const auto& member : from.items()) {
    if (const auto rest = path_to(member.value(), target, levels - 1)) {
      return (from.is_array() ? "[" + member.key() + "]" : "." + printable(member.key())) + *rest;
    }
  }
  return std::nullopt;
}

}  // namespace

// The library parses and destroys without recursion, and nothing here copies a value, so any depth is safe.
struct JsonNode::Document {  // NOLINT(bugprone-exception-escape)
  std::string source;
  json root;
};

JsonNode JsonNode::parse(std::string_view text, std::string source) {
  const auto document = std::make_shared<Document>();
  document->source = std::move(source);
  try {
    document->root = json::parse(text, nullptr, /*allow_exceptions=*/true, /*ignore_comments=*/true);
  } catch (const json::parse_error& error) {
    const std::string_view before = text.substr(0, error.byte == 0 ? 0 : error.byte - 1);
    const auto line = 1 + std::count(before.begin(), before.end(), '\n');
    const std::string place = fmt::format("{}:{}", document->source, line);
    if (error.byte > text.size()) fail_damaged(place, "the JSON ends early, so the file is truncated");
    throw InputError("{}: not valid JSON at byte {}: {}; {}, or {}", place, error.byte, json_fault_cause(error.what()),
                     json_fault_remedy(text, before.size()), kFetchAgain);
  } catch (const json::exception&) {
    fail_damaged(document->source, "a number in the JSON is too large");
  }
  return {document, &document->root};
}

JsonNode JsonNode::read(const fs::path& path) { return parse(read_model_text(path), path.string()); }

bool JsonNode::is_text() const { return value_->is_string(); }
bool JsonNode::is_integer() const { return value_->is_number_integer(); }
bool JsonNode::is_list() const { return value_->is_array(); }
bool JsonNode::is_object() const { return value_->is_object(); }

const std::string& JsonNode::text() const {
  if (!is_text()) fail("is not a string");
  return value_->get_ref<const std::string&>();
}

std::int64_t JsonNode::count() const {
  if (!value_->is_number_unsigned() || !std::in_range<std::int64_t>(value_->get<std::uint64_t>())) {
    fail("is not a whole number from 0 up");
  }
  return value_->get<std::int64_t>();
}

double JsonNode::number() const {
  if (!value_->is_number()) fail("is not a number");
  return value_->get<double>();
}

std::vector<JsonNode> JsonNode::items() const {
  if (!is_list()) fail("is not a list");
  std::vector<JsonNode> nodes;
  nodes.reserve(value_->size());
  for (const json& item : *value_) nodes.push_back({document_, &item});
  return nodes;
}

void JsonNode::for_each_member(const std::function<void(const std::string&, const JsonNode&)>& visit) const {
  if (!is_object()) fail("is not an object");
  for (const auto& [key, value] : value_->get_ref<const json::object_t&>()) {
    if (!value.is_null()) visit(key, {document_, &value});
  }
}

bool JsonNode::has(const std::string& key) const {
  if (!is_object()) fail("is not an object");
  return value_->contains(key);
}

std::optional<JsonNode> JsonNode::find(const std::string& key) const {
  if (!has(key) || (*value_)[key].is_null()) return std::nullopt;
  return JsonNode(document_, &(*value_)[key]);
}

JsonNode JsonNode::at(const std::string& key) const {
  const auto member = find(key);
  if (!member) fail(fmt::format("has no \"{}\"", key));
  return *member;
}

bool JsonNode::flag_or(const std::string& key, bool fallback) const {
  const auto member = find(key);
  if (!member) return fallback;
  if (!member->value_->is_boolean()) member->fail("is neither true nor false");
  return member->value_->get<bool>();
}

std::string JsonNode::text_or(const std::string& key, const std::string& fallback) const {
  const auto member = find(key);
  return member ? member->text() : fallback;
}

std::string JsonNode::where() const {
  constexpr int kLevelsSearched = 16;
  std::string path = path_to(document_->root, value_, kLevelsSearched).value_or("a deeply nested value");
  if (path.starts_with('.')) path.erase(0, 1);
  return fmt::format("{}: {}", document_->source, path.empty() ? "the top level" : path);
}

void JsonNode::fail(std::string_view problem) const { throw InputError("{} {}; {}", where(), problem, kFetchAgain); }

}  // namespace finetune
