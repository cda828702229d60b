#include "chat/rendering.hpp"

#include <algorithm>
#include <charconv>

#include "chat/jinja/strings.hpp"
#include "core/error.hpp"

namespace finetune {
namespace {

constexpr size_t kMarkDigits = 10;
constexpr size_t kLongestTag = 48;

}  // namespace

std::optional<std::string> Rendering::attempt(const Messages& messages, bool add_generation_prompt) const {
  try {
    return chat_template.render_exactly(messages, add_generation_prompt, variables);
  } catch (const InputError&) {
    return std::nullopt;
  }
}

const Json& member_of(const Json& object, std::string_view name) {
  static const Json kAbsent;
  const auto found = object.find(std::string(name));
  return found == object.end() ? kAbsent : *found;
}

std::string_view content_of(const Json& message) {
  const auto content = message.find("content");
  if (content == message.end() || !content->is_string()) return {};
  return content->get_ref<const std::string&>();
}

bool calls_tools(const Json& message) { return message.contains("tool_calls") && !message["tool_calls"].empty(); }

Messages messages_before(const Json& messages, size_t end) {
  Messages chosen;
  chosen.reserve(end + 1);
  for (size_t index = 0; index < end; ++index) chosen.push_back(&messages[index]);
  return chosen;
}

Messages opening_of(const Json& messages) {
  return messages_before(messages, std::find_if(messages.begin(), messages.end(), is_assistants) - messages.begin());
}

Messages excerpt_of(const Json& messages, size_t begin, size_t end) {
  Messages chosen = opening_of(messages);
  for (size_t index = std::max(begin, chosen.size()); index < end; ++index) chosen.push_back(&messages[index]);
  return chosen;
}

Messages followed_by(Messages messages, const Json& next) {
  messages.push_back(&next);
  return messages;
}

std::string numbered_mark(size_t number) { return fmt::format("{}{:0{}}", kMarkOpening, number, kMarkDigits); }

std::optional<size_t> number_of_mark(std::string_view text) {
  const std::string_view digits = text.substr(kMarkOpening.size(), kMarkDigits);
  size_t number = 0;
  if (std::from_chars(digits.begin(), digits.end(), number).ptr != digits.begin() + kMarkDigits) return std::nullopt;
  return number;
}

std::string_view trim_start(std::string_view text) { return jinja::strip(text, jinja::Ends::left); }
std::string_view trim_end(std::string_view text) { return jinja::strip(text, jinja::Ends::right); }

size_t shared_start(std::string_view one, std::string_view other) {
  auto length =
      static_cast<size_t>(std::mismatch(one.begin(), one.end(), other.begin(), other.end()).first - one.begin());
  if (length == one.size() || length == other.size()) return length;
  while (length > 0 && (one[length] & 0xc0) == 0x80) --length;
  const size_t edge = one.substr(0, length).find_last_of("<>[] \n");
  const bool in_tag =
      edge != std::string_view::npos && length - edge < kLongestTag && (one[edge] == '<' || one[edge] == '[');
  return in_tag ? edge : length;
}

}  // namespace finetune
