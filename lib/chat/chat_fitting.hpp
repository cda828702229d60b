// Spells a chat in the way that its template prints in full.
//
// Templates disagree about a call's arguments (an object or JSON text), the content beside calls (absent, empty or
// null) and reasoning (a field, or <think> in the content). None says which it wants, and most drop the others in
// silence. So the chat is rendered with a mark in each of its pieces, as it was given and then in the other ways.
#pragma once

#include <map>
#include <set>

#include "chat/rendering.hpp"

namespace finetune {

struct FittedChat {
  Json messages;
  Json variables;
  Json thinking_variables;           // if not null, those for the turns in `cut` that have reasoning
  std::map<size_t, Json> as_answer;  // the messages that are spelled differently in their own turn
  std::set<size_t> cut;              // the answers whose content the template cuts or misplaces, even in their own turn
  std::set<size_t> abridged;         // the answers whose turn or prompt the whole chat's rendering abridges

  const Json& answer(size_t index) const { return as_answer.contains(index) ? as_answer.at(index) : messages[index]; }
  const Json& variables_for(size_t index) const;
};

// Refuses a chat of which the template leaves something out, however it is spelled.
FittedChat fit_chat(const ChatTemplate& chat_template, const Json& messages, const Json& variables,
                    const std::vector<size_t>& answers);

// Whether the message has reasoning, in a field or in its content.
bool has_reasoning(const Json& message);

}  // namespace finetune
