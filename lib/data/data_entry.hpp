// One entry of data.train or data.eval.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/json.hpp"
#include "data/read_options.hpp"

namespace finetune {

struct DataEntry {
  std::string path;  // a file, a pipe, a folder or a glob, or else "hf://datasets/..."
  std::optional<double> weight;
  std::optional<Columns> columns;  // in place of data.columns
  std::string subset;
  std::string split;
  int64_t limit = 0;   // 0 for all rows
  std::string commit;  // for a run that goes on, that of the hub data set when it started

  bool is_on_hub() const;
};

// `given` is a path or an object. A relative path starts at `base`, unless it can only be a hub name. `where` opens the
// message of any InputError.
DataEntry parse_data_entry(const Json& given, const fs::path& base, const std::string& where);
// As parse_data_entry takes it.
Json data_entry_json(const DataEntry& entry);

// From a command line, where each is a path or the JSON of an object.
Json typed_data_entry(const std::string& typed);
// The same entry, but with `value` for `key` unless it has its own.
std::string typed_entry_with(const std::string& typed, const char* key, const std::string& value);
std::vector<DataEntry> parse_typed_entries(const std::vector<std::string>& typed);

Columns parse_columns(const Json& given, const std::string& where);
// From a command line: JSON, or "prompt=question,completion=answer".
Columns parse_typed_columns(const std::string& typed);
Json columns_json(const Columns& columns);

}  // namespace finetune
