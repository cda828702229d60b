// Turns a record into rows of tokens, with labels for the part to learn from.
#pragma once

#include <atomic>

#include "data/examples/chat_layout.hpp"
#include "data/examples/id_rows.hpp"
#include "data/findings.hpp"
#include "data/readers/records.hpp"

namespace finetune {

enum class RowShape {
  example,
  document,
  long_document  // to be cut into windows, so it has no control code and no labels yet
};

struct MadeRows {
  std::vector<OwnedRow> rows;  // none if the record is dropped
  RowShape shape = RowShape::example;
  const ChatLayout* layout = nullptr;  // if it was a chat
};

// Whether instruction rows get Alpaca's template, because no other is in force.
bool lacks_chat_template(const ReadOptions& options, ModelTokens& tokens);

// Several threads may use one at once.
class RowMaker {
 public:
  RowMaker(const ReadOptions& options, ModelTokens& tokens);

  // A malformed record is an InputError.
  MadeRows make(const RecordReader& reader, const Record& record, const std::string& place, Findings& findings);
  // A piece of a plain text file.
  std::vector<TokenId> encode_piece(std::string_view text, bool first, bool last, const std::string& place,
                                    Findings& findings);

  std::optional<TokenId> control_token() const { return control_; }
  // For when all rows are made.
  bool used_tokenizer() const { return used_tokenizer_; }

 private:
  class Draft;

  MadeRows make_pair(const Json& fields, const std::string& place, Findings& findings);
  MadeRows make_prompt(Json fields, const Json& own_fields, const std::string& place, Findings& findings);
  const ChatLayout& chat_layout(RowKind kind);

  const ReadOptions& options_;
  ModelTokens& tokens_;
  std::optional<TokenId> control_;
  std::atomic<bool> used_tokenizer_ = false;
  std::mutex loading_;
  std::optional<bool> lacks_template_;
  std::unique_ptr<ChatLayout> chat_layout_;
  std::unique_ptr<ChatLayout> alpaca_layout_;
};

}  // namespace finetune
