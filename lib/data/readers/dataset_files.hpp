// The files of a data set that has subsets and splits: one on the hub, a clone of one, or what `save_to_disk` wrote.
#pragma once

#include "data/readers/data_files.hpp"
#include "hub/dataset_layout.hpp"

namespace finetune {

struct DatasetFiles {
  std::vector<std::string> names;
  std::function<fs::path(const std::string& name)> fetch;
  std::string commit;  // if it is on the hub
  std::string choice;  // which subset and split these are, for the log
};

DatasetFiles hub_dataset_files(const DataEntry& entry, const SplitRequest& request);
// For a folder that is laid out as on the hub.
DatasetFiles cloned_dataset_files(const fs::path& folder, const SplitRequest& request);

bool is_saved_dataset(const fs::path& folder);
std::vector<fs::path> saved_dataset_files(const fs::path& folder, const SplitRequest& request);

}  // namespace finetune
