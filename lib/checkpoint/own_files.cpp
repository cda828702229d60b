#include "checkpoint/own_files.hpp"

#include <algorithm>
#include <regex>
#include <set>

#include "checkpoint/optimizer_file.hpp"
#include "checkpoint/output_names.hpp"
#include "core/arithmetic.hpp"
#include "core/log.hpp"
#include "tokenizer/tokenizer.hpp"

namespace finetune {
namespace {

// Reading the weights only to delete them would take minutes, so a large file is judged by its size.
constexpr int64_t kMaxBytesCompared = 64 * kMiB;

bool is_real_folder(const fs::path& path) { return fs::is_directory(fs::symlink_status(path)); }
bool is_real_file(const fs::path& path) { return fs::is_regular_file(fs::symlink_status(path)); }

std::vector<fs::path> entries_of(const fs::path& folder) {
  if (!fs::is_directory(folder)) return {};
  return {fs::directory_iterator(folder), fs::directory_iterator()};
}

bool is_draft(const fs::path& path) {
  static const std::regex kDraft(R"((model|adapter|step-\d{8,}(-\d+)?)(\.old)?\.partial)");
  const std::string name = path.filename();
  return std::regex_match(name, kDraft) || (name.ends_with(StagedFolder::kSuffix) && is_own_name(name));
}

// Returns whether it is gone. `goes` gets each file.
template <class Goes>
bool remove_files(const fs::path& path, const Goes& goes) {
  if (!is_real_folder(path)) return is_real_file(path) && goes(path) && fs::remove(path);
  bool emptied = true;
  for (const fs::path& entry : entries_of(path)) emptied &= remove_files(entry, goes);
  return emptied && fs::remove(path);
}

}  // namespace

bool is_taken(const fs::path& path) { return fs::exists(fs::symlink_status(path)); }

fs::path free_name(const fs::path& path) {
  fs::path name = path;
  for (int number = 2; is_taken(name); ++number) name = fmt::format("{}-{}", path.string(), number);
  return name;
}

bool same_contents(const fs::path& one, const fs::path& other) {
  if (is_real_file(one) && is_real_file(other)) {
    return fs::equivalent(one, other) ||
           (fs::file_size(one) == fs::file_size(other) && checksum_of_file(one) == checksum_of_file(other));
  }
  if (!is_real_folder(one) || !is_real_folder(other)) return false;
  const std::vector<fs::path> entries = entries_of(one);
  const auto has_twin = [&](const fs::path& entry) { return same_contents(entry, other / entry.filename()); };
  return entries.size() == entries_of(other).size() && std::all_of(entries.begin(), entries.end(), has_twin);
}

void set_aside(const fs::path& path, std::string_view why, std::string_view suffix) {
  const fs::path aside = free_name(path.string().append(suffix));
  fs::rename(path, aside);
  log::warning("{} {}, so it is kept as {}", path.string(), why, aside.string());
}

bool is_model_file(const fs::path& name) {
  static const std::set<fs::path> kNames{"model.safetensors", "adapter_model.safetensors", "config.json",
                                         "adapter_config.json", "generation_config.json"};
  return kNames.contains(name) || is_tokenizer_file(name);
}

bool is_own_name(const fs::path& path) {
  static const std::set<fs::path> kNames{kMetricsFile,   kReportFile,    kSummaryFile,  kRecordFile,
                                         kChecksumsFile, kOptimizerFile, kReferenceFile};
  // A file is written under its name with a process id, and then renamed.
  static const std::regex kUnfinished(R"(\.\d+\.partial$)");
  const fs::path name = tokenizer_file_name(std::regex_replace(path.string(), kUnfinished, ""));
  return kNames.contains(name) || is_model_file(name);
}

bool has_drafts(const fs::path& folder) { return std::ranges::any_of(entries_of(folder), is_draft); }

void clear_drafts(const fs::path& folder) {
  for (const fs::path& entry : entries_of(folder)) {
    if (is_draft(entry) && !remove_files(entry, is_own_name)) set_aside(entry, "holds something that no run wrote");
  }
}

void remove_listed(const fs::path& folder, const Checksums& listed) {
  std::set<fs::path> own{kChecksumsFile};
  bool all_own = true;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder)) {
    const fs::path name = entry.path().lexically_relative(folder);
    const auto found = listed.find(name);
    if (found != listed.end() && is_real_file(entry) && std::cmp_equal(entry.file_size(), found->second.bytes) &&
        (found->second.bytes > kMaxBytesCompared || checksum_of_file(entry) == found->second)) {
      own.insert(name);
    }
    all_own &= own.contains(name) || (is_real_folder(entry) && !fs::is_empty(entry));
  }
  if (all_own) {
    // So that a crash never leaves a part of it under its own name.
    const fs::path doomed = folder.parent_path() / folder.stem().concat(".old").concat(StagedFolder::kSuffix);
    clear_drafts(folder.parent_path());
    fs::rename(folder, doomed);
    fs::remove_all(doomed);
    return;
  }
  for (const fs::path& name : own) {
    if (name != kChecksumsFile) fs::remove(folder / name);
  }
  fs::remove(folder / kChecksumsFile);
}

void install(const fs::path& draft, const fs::path& destination, const fs::path& last) {
  sync_entries(draft);
  if (is_taken(destination) && !is_real_folder(destination)) set_aside(destination, "is not a folder");
  if (entries_of(destination).empty()) {
    fs::rename(draft, destination);
    return sync_entries(destination.parent_path());
  }
  std::vector<fs::path> names;
  bool differs = false;
  for (const fs::path& entry : entries_of(draft)) {
    const fs::path& name = names.emplace_back(entry.filename());
    differs |= is_taken(destination / name) && !same_contents(entry, destination / name);
  }
  std::partition(names.begin(), names.end(), [&](const fs::path& name) { return name != last; });
  if (differs) {
    // All of them, since they may well be a model.
    const fs::path aside = free_name(destination.string() + ".set-aside");
    fs::create_directory(aside);
    for (auto name = names.rbegin(); name != names.rend(); ++name) {
      if (is_taken(destination / *name)) fs::rename(destination / *name, aside / *name);
    }
    log::warning("{} held other files of the same names, which are kept in {}", destination.string(), aside.string());
  }
  for (const fs::path& name : names) {
    if (!is_taken(destination / name)) fs::rename(draft / name, destination / name);
  }
  sync_entries(destination);
}

}  // namespace finetune
