// Which files the user's paths and patterns name.
#pragma once

#include <string>
#include <vector>

#include "core/file.hpp"

namespace finetune {

// A folder that holds this file is a run's output. A live run holds a lock on it.
constexpr const char* kLockFile = ".finetune-lock";

struct DataFiles {
  // A pattern is a file, a pipe, a folder (its files at any depth) or a glob. One with no match is an InputError.
  // A folder or a glob leaves out what is hidden, what describes the data, what runs wrote, and all that lies in
  // `not_data`.
  explicit DataFiles(std::vector<std::string> given, const std::vector<fs::path>& not_data = {});

  std::vector<std::string> patterns;
  std::vector<fs::path> paths;  // sorted by name within each pattern
  std::vector<fs::path> left_out;
};

// The same files, but none for a pattern with no match. Reads no pipe.
std::vector<fs::path> files_matching(const std::string& pattern);

// Follows links. Neither path need exist.
bool lies_inside(const fs::path& path, const fs::path& folder);

}  // namespace finetune
