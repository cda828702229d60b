// Which files the user's paths, patterns and hub names stand for.
#pragma once

#include <string>
#include <vector>

#include "data/readers/entry_reader.hpp"

namespace finetune {

// A folder that holds this file is a run's output. A live run holds a lock on it.
constexpr const char* kLockFile = ".finetune-lock";

struct FileChoice {
  bool for_training = false;       // decides the split where an entry names none
  std::vector<fs::path> not_data;  // a folder or a glob leaves out all that lies in these
  ReadOptions read;                // to count rows, so that files beyond an entry's limit are not fetched
};

struct DataFiles {
  // A path is a file, a pipe, a folder (its files at any depth), a glob, or a hub data set, which is downloaded. One
  // with no match is an InputError. A folder or a glob leaves out what is hidden, what describes the data, and what
  // runs wrote.
  DataFiles(const std::vector<DataEntry>& entries, const FileChoice& choice);
  // Entries as a command line gives them, to be scored or answered.
  explicit DataFiles(const std::vector<std::string>& typed, const ReadOptions& options = {});

  std::vector<DataSource> sources;    // one for each entry
  std::vector<std::string> patterns;  // their paths as given
  std::vector<fs::path> paths;        // all their files, sorted by name within each
  std::vector<fs::path> left_out;
  std::vector<std::string> choices;  // a line for each split that was chosen
};

// The same files, but none for a pattern with no match or on the hub. Reads no pipe.
std::vector<fs::path> files_matching(const std::string& pattern);

// Follows links. Neither path need exist.
bool lies_inside(const fs::path& path, const fs::path& folder);

}  // namespace finetune
