// What the parts of the chat layout share for looking at a template from outside, by what it renders.
#pragma once

#include <nlohmann/json.hpp>
#include <optional>
#include <vector>

#include "chat/chat_template.hpp"

namespace finetune {

using Messages = std::vector<const Json*>;

// A template with one chat's variables.
struct Rendering {
  const ChatTemplate& chat_template;
  const Json& variables;

  std::string text(const Messages& messages) const { return chat_template.render_exactly(messages, false, variables); }
  std::string prompt(const Messages& messages) const { return chat_template.render_exactly(messages, true, variables); }
  // Nothing if the template refuses.
  std::optional<std::string> attempt(const Messages& messages, bool add_generation_prompt = false) const;
};

inline bool is_assistants(const Json& message) { return message.at("role") == "assistant"; }
// Null if there is none.
const Json& member_of(const Json& object, std::string_view name);
// Empty for a message with no text.
std::string_view content_of(const Json& message);
bool calls_tools(const Json& message);

Messages messages_before(const Json& messages, size_t end);
// The messages before the assistant first speaks.
Messages opening_of(const Json& messages);
// A short chat that stands for a long one: its opening, then the messages from `begin` to `end`.
Messages excerpt_of(const Json& messages, size_t begin, size_t end);
Messages followed_by(Messages messages, const Json& next);

// A mark is put into a message to see where the template prints it. It is all digits, which no filter changes.
inline constexpr std::string_view kMarkOpening = "7301864259";
std::string numbered_mark(size_t number);
// The number of the mark that starts `text`.
std::optional<size_t> number_of_mark(std::string_view text);

// These two remove what Python's strip() does, since that is what a template trims.
std::string_view trim_start(std::string_view text);
std::string_view trim_end(std::string_view text);
// The length of the start that two texts share, in whole characters and whole tags such as <think>.
size_t shared_start(std::string_view one, std::string_view other);

}  // namespace finetune
