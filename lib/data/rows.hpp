// Rows of tokens, as the model will see them. They stay in a file, which is mapped into memory.
#pragma once

#include <map>
#include <span>
#include <vector>

#include "core/dtype.hpp"
#include "tokenizer/tokenizer.hpp"

namespace finetune {

constexpr TokenId kIgnoredLabel = -100;

// Labels are unshifted, as in transformers, so the first is never a target.
struct Row {
  std::span<const TokenId> ids;
  std::span<const TokenId> labels;
  bool opens_with_context = false;  // its first token is a control code, or was counted in the window before
  int64_t second = 0;               // in a pair, where the rejected text starts after the chosen one
  std::string_view source = {};     // of a prompt: a packed PromptSource

  int64_t size() const { return std::ssize(ids); }
  int64_t targets() const;
  // Those that the model sees apart: the two of a pair, or else the row itself.
  std::vector<Row> texts() const;
};

struct EntryCounts {
  int64_t rows = 0;
  int64_t tokens = 0;
};

// What came to light in making the rows.
struct RowNotes {
  std::vector<std::string> warnings;
  std::map<TokenId, std::string> special_tokens;  // those that occur, unless all rows were given as ids
  std::string chat_fingerprint;                   // empty if there was no chat
  std::string new_chat_template;                  // empty if there was no chat, or the template is the model's own
  std::vector<EntryCounts> entries;               // of each entry of the data, in order
};

// Where a row is in the file. Its labels follow its ids, unless they are the same, and then comes any source.
struct RowEntry {
  int64_t first = 0;  // in tokens
  int32_t size = 0;
  uint32_t targets : 30 = 0;  // a prompt counts 1, which stands for the answers to come
  uint32_t has_labels : 1 = 0;
  uint32_t opens_with_context : 1 = 0;
  uint64_t hash = 0;         // of its ids, to find rows that are given twice
  uint64_t prompt_hash = 0;  // for a pair, of its prompt, and otherwise the same
  int32_t second = 0;
  int32_t source_bytes = 0;
};

struct RowCounts {
  int64_t rows = 0;
  int64_t tokens = 0;
  int64_t targets = 0;
  int64_t stored_tokens = 0;  // ids, labels and sources
  // By the rows' origins.
  int64_t longest_example = 0;
  int64_t longest_document = 0;
  int64_t windows = 0;
  int64_t window_targets = 0;
};

// Copies share the file. For one thread at a time.
class Rows {
 public:
  Rows() = default;
  // `file` holds the tokens and then an entry for each row.
  Rows(File file, RowCounts counts, RowNotes notes);

  int64_t size() const { return counts_.rows; }
  int64_t tokens() const { return counts_.tokens; }
  int64_t targets() const { return counts_.targets; }
  const RowCounts& counts() const { return counts_; }
  const RowNotes& notes() const { return notes_; }
  // Valid as long as these rows are.
  Row operator[](int64_t index) const;
  // Brings none of the row's tokens into memory.
  RowEntry entry(int64_t index) const;

 private:
  class Mapping;

  std::shared_ptr<Mapping> mapping_;
  RowCounts counts_;
  RowNotes notes_;
};

}  // namespace finetune
