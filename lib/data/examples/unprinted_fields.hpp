// Finds the fields of a chat that went to its template and came to nothing.
#pragma once

#include "data/examples/chat.hpp"
#include "data/examples/chat_layout.hpp"
#include "data/findings.hpp"

namespace finetune {

// `texts` are what the template made of `chat`.
void note_unprinted_fields(const Chat& chat, std::string_view chat_template, const std::vector<ChatText>& texts,
                           const std::string& place, Findings& findings);

}  // namespace finetune
