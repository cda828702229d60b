// One message as a chat template takes it, from the ways in which data sets spell one.
#pragma once

#include <nlohmann/json.hpp>

#include "core/json.hpp"

namespace finetune {

struct ReadMessage {
  Json message = Json::object();
  bool muted = false;               // marked as context only
  bool only_calls = false;          // a turn of the role "function_call", which goes on from the assistant's before it
  std::vector<std::string> unread;  // fields that neither go to the template nor have any effect
};

// Fields that have no meaning here stay in the message, for the template. `flat_calls` is as in read_tool_calls.
ReadMessage read_message(const Json& given, bool flat_calls, const std::string& where);

}  // namespace finetune
