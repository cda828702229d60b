// Which of a data set's files make a subset and a split: what its card says, or else what the files' names do.
#pragma once

#include "hub/dataset_card.hpp"

namespace finetune {

struct SplitRequest {
  std::string subset;  // empty for the default one
  std::string split;   // empty for the usual one, or the only one
  bool for_training = true;
};

struct ChosenSplit {
  std::string subset;  // empty if the card names none
  std::string split;
  std::vector<std::string> files;
};

// `files` are the sorted paths inside the data set, which messages call `shown`. Every failure is an InputError.
ChosenSplit choose_split(const std::string& shown, const std::vector<std::string>& files,
                         const std::vector<CardConfig>& configs, const SplitRequest& request);

// The one of `splits` that is asked for.
std::string choose_split_name(const std::string& shown, const std::vector<std::string>& splits,
                              const SplitRequest& request);

// The data among `files` that `path` names, as a file, a folder or a glob in which ** stands for any folders.
std::vector<std::string> data_files_at(const std::vector<std::string>& files, const std::string& path);

bool has_data_extension(std::string_view file);
// "a.csv" for "a.csv.gz".
std::string_view without_compression(std::string_view file);

}  // namespace finetune
