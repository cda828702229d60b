// From the user's files to rows of tokens.
#pragma once

#include "data/examples/model_tokens.hpp"
#include "data/read_options.hpp"
#include "data/readers/data_files.hpp"
#include "data/rows.hpp"

namespace finetune {

// Reads the rows of every file, in order. A malformed row is an InputError.
Rows read_rows(const DataFiles& files, const ReadOptions& options, ModelTokens& tokens);
// The same, with report_reading.
Rows read_rows(const std::vector<std::string>& patterns, const ReadOptions& options, ModelTokens& tokens);

// Logs whatever was left out, was cut or gives nothing to learn from. Having no target at all is an InputError.
void report_reading(const DataFiles& files, const Rows& rows);
void require_targets(const DataFiles& files, const Rows& rows);

struct DataCost {
  int64_t ram_bytes = 0;   // of each process
  int64_t disk_bytes = 0;  // in the cache folder
  int64_t text_bytes = 0;  // in regular files
};

// What reading them will take, judged by their sizes. Files that are not there yet count as nothing.
DataCost estimate_data_cost(const std::vector<DataEntry>& entries);

}  // namespace finetune
