// Parts a row into a prompt and its last answer, for generating.
#pragma once

#include "data/examples/chat.hpp"
#include "data/examples/chat_layout.hpp"
#include "data/examples/id_rows.hpp"

namespace finetune {

// Returns the prompt that training would put before the chat's last answer, and moves that answer to `answer`. A chat
// that does not end in one is all prompt.
std::string take_last_answer(Chat& chat, std::string& answer, const ChatLayout& layout, const std::string& place);

// Removes the fields in which data sets keep the right answer beside a prompt, and returns the first one's text.
std::string take_answer_field(Json& row);

// Where a row's last run of targets starts. A row that is all targets has no answer, so for it this is the end.
int64_t start_of_last_answer(const Row& row);
// The last of a record's rows, with no targets but that run.
OwnedRow question_of_ids(std::vector<OwnedRow> rows);

}  // namespace finetune
