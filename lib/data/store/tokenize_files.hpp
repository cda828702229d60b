// Streams the user's files through the tokenizer on several threads, holding little more than a chunk on each.
#pragma once

#include <functional>

#include "core/error.hpp"
#include "data/examples/model_tokens.hpp"
#include "data/read_options.hpp"
#include "data/readers/entry_reader.hpp"
#include "data/rows.hpp"

namespace finetune {

enum class RowOrigin {
  example,   // a chat, a prompt with its answer, or ids: cutting it loses something
  document,  // a text row that fits whole
  window     // cut from plain text, or from a text row that is too long
};

// Gets each row in file order.
using RowSink = std::function<void(Row row, RowOrigin origin)>;

// With no template in force, instruction rows take Alpaca's and other chats the default one, but a run trains and ships
// only one. This is thrown on meeting both; read again with kAlpacaTemplate as ReadOptions::chat_template.
struct MixedChatTemplates : InputError {
  MixedChatTemplates()
      : InputError("the data has both instruction rows and other chats; set data.chat_template to \"alpaca\"") {}
};

RowNotes tokenize_files(const std::vector<DataSource>& sources, const ReadOptions& options, ModelTokens& tokens,
                        const RowSink& sink);

// Whether the rows that `notes` came with would get the same chat template now.
bool chat_template_unchanged(const RowNotes& notes, const ReadOptions& options, ModelTokens& tokens);

}  // namespace finetune
