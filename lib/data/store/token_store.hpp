// The file that holds rows: their tokens, an entry for each, the notes, and a trailer with the counts and a checksum.
#pragma once

#include "core/pipes.hpp"
#include "data/store/tokenize_files.hpp"

namespace finetune {

// Raise it whenever the same files and settings would give another store: a new layout, or a change to the readers,
// the tokenizers or the template engine.
constexpr int kTokenStoreVersion = 5;

// Gives `take` the first `bytes` of the file, a little at a time.
void for_each_block(const File& file, int64_t bytes, const std::function<void(std::string_view)>& take);

// Writes to the empty `file` the rows that `produce` gives to its sink.
Rows write_store(File file, const std::function<RowNotes(const RowSink&)>& produce);

// The same for the rows of `sources`.
Rows store_files(File file, const std::vector<DataSource>& sources, const ReadOptions& options, ModelTokens& tokens);

// Reads all of it once. Nothing if it is damaged.
std::optional<Rows> open_store(File file);

}  // namespace finetune
