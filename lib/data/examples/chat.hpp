// The one form into which every row that is a conversation is read.
#pragma once

#include <nlohmann/json.hpp>

#include "chat/rendering.hpp"
#include "data/readers/fields.hpp"

namespace finetune {

struct Chat {
  // Each has a "role", and a "content" that is a string unless it only calls tools. Calls are as read_tool_calls makes
  // them. Reasoning is in "reasoning_content", or else left in the content.
  Json messages = Json::array();
  Json variables = Json::object();
  std::vector<size_t> answers;      // the messages to learn from
  std::vector<size_t> muted;        // the assistant's turns that are marked as context only
  std::vector<std::string> unread;  // fields of messages that had no effect
};

// Whether a row of prompt and completion holds messages, and not two texts to be joined.
bool is_conversational(const Fields& row);

// `kind` is not ids or text. The template decides how an instruction is joined to its input.
Chat read_chat(Fields& row, RowKind kind, const ChatTemplate& chat_template);

// A system prompt that is a field of the row. Empty if there is none.
std::string take_system_prompt(Fields& row);

}  // namespace finetune
