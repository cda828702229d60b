// The fixed text that a chat template puts around messages, found by rendering sample conversations.
#pragma once

#include <optional>
#include <string>

#include "chat/chat_template.hpp"

namespace finetune {

struct TurnAffixes {
  std::string opening;        // up to the first user message, when there is no system message
  std::string before_system;  // these two replace `opening` when there is one
  std::string after_system;
  std::string before_reply;  // between a user message and a reply in the history
  std::string after_reply;   // from there to the next user message
  std::string reply_prompt;  // after the last user message
  // False if the template puts the system message elsewhere in a longer conversation.
  bool system_stays_first = true;
};

// Nothing if the template is not a fixed text around each message.
std::optional<TurnAffixes> find_turn_affixes(const ChatTemplate& chat);

}  // namespace finetune
