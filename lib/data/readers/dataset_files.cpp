#include "data/readers/dataset_files.hpp"

#include <algorithm>

#include "core/error.hpp"
#include "core/wording.hpp"
#include "formats/json_node.hpp"
#include "formats/model_file.hpp"
#include "hub/hub_dataset.hpp"

namespace finetune {
namespace {

constexpr const char* kCardFile = "README.md";
constexpr const char* kSavedSplitsFile = "dataset_dict.json";
constexpr const char* kSavedStateFile = "state.json";

void choose_by_card(const std::string& shown, const std::vector<std::string>& all, const SplitRequest& request,
                    DatasetFiles& files) {
  std::vector<CardConfig> configs;
  if (std::ranges::binary_search(all, kCardFile)) {
    const fs::path card = files.fetch(kCardFile);
    if (fs::file_size(card) > 0) configs = parse_card_configs(read_model_text(card), shown + "/" + kCardFile);
  }
  ChosenSplit chosen = choose_split(shown, all, configs, request);
  files.names = std::move(chosen.files);
  files.choice = fmt::format("{}split {}", chosen.subset.empty() ? "" : "subset " + chosen.subset + ", ", chosen.split);
}

std::string name_inside(const JsonNode& name) {
  if (!stays_inside(name.text())) name.fail("leads out of the folder");
  return name.text();
}

}  // namespace

DatasetFiles hub_dataset_files(const DataEntry& entry, const SplitRequest& request) {
  DatasetName name = DatasetName::parse(entry.path).value();
  if (!entry.commit.empty()) name.repository.revision = entry.commit;
  const std::string shown = entry.path.substr(kDatasetPrefix.size());
  if (!name.path.empty() && !(request.subset.empty() && request.split.empty())) {
    throw InputError("{}: the path already says which files to read; remove \"subset\" and \"split\"", shown);
  }
  const auto dataset = std::make_shared<HubDataset>(name.repository, shown, HubSettings::from_environment());
  DatasetFiles files{.fetch = [dataset](const std::string& file) { return dataset->fetch(file); },
                     .commit = dataset->commit()};
  if (name.path.empty()) {
    choose_by_card(shown, dataset->files(), request, files);
  } else {
    files.names = data_files_at(dataset->files(), name.path);
    if (files.names.empty()) throw InputError("{}: the data set has no such data files; check the path", shown);
    files.choice = format_count(std::ssize(files.names), "file");
  }
  files.choice += fmt::format(", at commit {:.12}", files.commit);
  return files;
}

DatasetFiles cloned_dataset_files(const fs::path& folder, const SplitRequest& request) {
  if (!fs::is_directory(folder)) {
    throw InputError(
        "{}: is no folder or hub data set, so it has no \"subset\" or \"split\"; check the path, or remove them",
        folder.string());
  }
  std::vector<std::string> all;
  for (auto item = fs::recursive_directory_iterator(folder); item != fs::end(item); ++item) {
    if (item->path().filename() == ".git") item.disable_recursion_pending();
    if (!item->is_directory()) all.push_back(item->path().lexically_relative(folder));
  }
  std::ranges::sort(all);
  DatasetFiles files{.fetch = [folder](const std::string& file) { return folder / file; }};
  choose_by_card(folder.string(), all, request, files);
  return files;
}

bool is_saved_dataset(const fs::path& folder) {
  std::error_code unknown;
  const auto has = [&](const char* name) { return fs::is_regular_file(folder / name, unknown); };
  return has(kSavedSplitsFile) || (has(kSavedStateFile) && has("dataset_info.json"));
}

// The state lists the shards, beside which `datasets` leaves the caches of later steps.
std::vector<fs::path> saved_dataset_files(const fs::path& folder, const SplitRequest& request) {
  const bool has_splits = fs::exists(folder / kSavedSplitsFile);
  if (!request.subset.empty() || (!has_splits && !request.split.empty())) {
    throw InputError("{0}: was saved without {1}s; remove \"{1}\"", folder.string(),
                     request.subset.empty() ? "split" : "subset");
  }
  fs::path split = folder;
  if (has_splits) {
    std::vector<std::string> names;
    for (const JsonNode& name : JsonNode::read(folder / kSavedSplitsFile).at("splits").items()) {
      names.push_back(name_inside(name));
    }
    split /= choose_split_name(folder.string(), names, request);
  }
  std::vector<fs::path> shards;
  for (const JsonNode& shard : JsonNode::read(split / kSavedStateFile).at("_data_files").items()) {
    shards.push_back(split / name_inside(shard.at("filename")));
  }
  return shards;
}

}  // namespace finetune
