// A chosen and a rejected answer to one prompt, from the ways in which data sets spell them.
#pragma once

#include <array>

#include "data/examples/id_rows.hpp"

namespace finetune {

// Two records of a prompt and its answer, the chosen first. Each keeps the row's other fields.
std::array<Json, 2> split_pair(const Json& row, const std::string& place);

// Joins the rows of those two, each cut to `length` tokens. As in TRL, all that follows the prompt is a target, from
// the same token in both. Nothing if that leaves an answer with no target.
std::optional<OwnedRow> join_pair(const OwnedRow& chosen, const OwnedRow& rejected, int64_t length);

}  // namespace finetune
