#include "data/examples/unprinted_fields.hpp"

#include <algorithm>
#include <map>

#include "data/readers/text_stream.hpp"

namespace finetune {
namespace {

bool template_mentions(std::string_view text, std::string_view name) {
  const auto in_word = [&](size_t at) {
    return at < text.size() && (std::isalnum(static_cast<unsigned char>(text[at])) != 0 || text[at] == '_');
  };
  for (size_t at = 0; !name.empty() && (at = text.find(name, at)) != text.npos; ++at) {
    if (!in_word(at - 1) && !in_word(at + name.size())) return true;
  }
  return false;
}

// The layout refuses a chat whose text, calls or reasoning are left out. The rest only tie a result to its call.
bool is_structural(const Json& message, const std::string& name) {
  const Json& role = field_of(message, "role");
  if (name == "name") return role == "tool" || role == "ipython";
  if (name == "reasoning_content" || name == "thinking" || name == "reasoning") {
    return role == "assistant" && field_of(message, name) == field_of(message, "reasoning_content");
  }
  return name == "role" || name == "content" || name == "tool_calls" || name == "tool_call_id";
}

}  // namespace

void note_unprinted_fields(const Chat& chat, std::string_view chat_template, const std::vector<ChatText>& texts,
                           const std::string& place, Findings& findings) {
  const auto printed = [&](const Json& value) {
    const std::string_view words = without_blanks(value.get_ref<const std::string&>());
    return std::any_of(texts.begin(), texts.end(),
                       [&](const ChatText& one) { return one.text.find(words) != std::string::npos; });
  };
  for (const auto& [name, value] : chat.variables.get_ref<const Json::object_t&>()) {
    if (name == "tools" || name == "documents" || template_mentions(chat_template, name)) continue;
    findings.note_unused_field(name, FieldOf::row, place);
  }
  // Only the last value of each is looked for, so that a chat of many turns takes time in proportion.
  std::map<std::string_view, const Json*> last_values;
  for (const Json& message : chat.messages) {
    for (const auto& [name, value] : message.get_ref<const Json::object_t&>()) {
      if (!is_vacant(value) && !is_structural(message, name)) last_values[name] = &value;
    }
  }
  for (const auto& [name, value] : last_values) {
    if (!template_mentions(chat_template, name) || (value->is_string() && !printed(*value))) {
      findings.note_unused_field(name, FieldOf::message, place);
    }
  }
}

}  // namespace finetune
