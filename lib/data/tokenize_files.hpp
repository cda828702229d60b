// Streams the user's files through the tokenizer on several threads, holding little more than a chunk on each.
#pragma once

#include <functional>

#include "data/model_tokens.hpp"
#include "data/read_options.hpp"
#include "data/rows.hpp"

namespace finetune {

enum class RowOrigin {
  example,   // a chat, a prompt with its answer, or ids: cutting it loses something
  document,  // a text row that fits whole
  window     // cut from plain text, or from a text row that is too long
};

// Gets each row in file order.
using RowSink = std::function<void(Row row, RowOrigin origin)>;

RowNotes tokenize_files(const std::vector<fs::path>& files, const ReadOptions& options, ModelTokens& tokens,
                        const RowSink& sink);

}  // namespace finetune
