#include "checkpoint/checkpoint_folder.hpp"

#include <algorithm>
#include <charconv>

#include "checkpoint/checkpoint_record.hpp"
#include "checkpoint/own_files.hpp"
#include "core/log.hpp"

namespace finetune {
namespace {

constexpr const char* kDiverged = ".diverged";
constexpr const char* kDamaged = ".damaged";

}  // namespace

CheckpointFolder::CheckpointFolder(fs::path output) : output_(std::move(output)), path_(output_ / kCheckpointsFolder) {}

fs::path CheckpointFolder::path_of(int64_t step) const { return path_ / step_name(step); }

std::vector<CheckpointFolder::Entry> CheckpointFolder::entries() const {
  std::vector<Entry> found;
  if (!fs::is_directory(path_)) return found;
  for (const fs::directory_entry& entry : fs::directory_iterator(path_)) {
    const std::string name = entry.path().filename();
    if (!name.starts_with(kStepPrefix)) continue;
    int64_t step = 0;
    std::from_chars(name.data() + kStepPrefix.size(), name.data() + name.size(), step);
    if (step <= 0 || !name.starts_with(step_name(step))) continue;
    if (!entry.exists() && entry.is_symlink()) {
      throw InputError("{}: is a link to nothing; mount its disk, or remove it", entry.path().string());
    }
    if (entry.is_directory()) found.push_back({step, name.substr(step_name(step).size()), entry.path()});
  }
  std::sort(found.begin(), found.end(), [](const Entry& a, const Entry& b) { return a.step > b.step; });
  return found;
}

std::vector<int64_t> CheckpointFolder::steps() const {
  std::vector<int64_t> whole;
  for (const Entry& entry : entries()) {
    if (entry.suffix.empty() && (is_taken(entry.path / kRecordFile) || is_taken(entry.path / kChecksumsFile))) {
      whole.push_back(entry.step);
    }
  }
  return whole;
}

bool CheckpointFolder::belongs_to_result(int64_t step) const {
  return fs::exists(output_ / kEarlierFolder / step_name(step) / kSummaryFile);
}

int64_t CheckpointFolder::replaceable_bytes() const {
  int64_t total = 0;
  for (const Entry& entry : entries()) {
    if (belongs_to_result(entry.step) || entry.suffix.starts_with(kDamaged)) continue;
    for (const fs::directory_entry& file : fs::directory_iterator(entry.path)) {
      if (file.is_regular_file() && is_own_name(file)) total += static_cast<int64_t>(file.file_size());
    }
  }
  return total;
}

void CheckpointFolder::set_aside_after(int64_t step) const {
  for (const int64_t later : steps()) {
    if (later > step) set_aside(path_of(later), "is damaged", kDamaged);
  }
}

void CheckpointFolder::clear_leftovers() const {
  clear_drafts(path_);
  for (const Entry& entry : entries()) {
    if (!entry.suffix.starts_with(kDiverged) || !is_taken(entry.path / kChecksumsFile)) continue;
    try {
      remove_listed(entry.path, read_checksums(entry.path));
    } catch (const InputError& error) {
      log::warning("{}", error.what());
    }
  }
}

void CheckpointFolder::prune(int64_t step, int64_t keep, int64_t started, int64_t best) const {
  for (const int64_t older : steps()) {
    const fs::path folder = path_of(older);
    if (older > step || belongs_to_result(older) || fs::is_symlink(folder)) continue;
    try {
      const CheckpointRecord record = read_record(folder);
      if (record.started != started || record.loop.step != older) continue;
      if (keep-- <= 0 && older != best) remove_listed(folder, read_checksums(folder));
    } catch (const Damaged&) {
      set_aside(folder, "is damaged", kDamaged);
    } catch (const std::exception&) {
      log::warning("{}. That checkpoint stays for now", current_error().what());
    }
  }
}

void CheckpointFolder::clear() const {
  clear_leftovers();
  std::vector<int64_t> all = steps();
  // If this is cut short, what is left is still the newest.
  std::ranges::reverse(all);
  for (const int64_t step : all) {
    const fs::path folder = path_of(step);
    try {
      if (!fs::is_symlink(folder)) remove_listed(folder, read_checksums(folder));
    } catch (const Damaged&) {
      set_aside(folder, "is damaged", kDamaged);
    }
    if (is_taken(folder)) set_aside(folder, "holds what the earlier run did not write there");
  }
}

void CheckpointFolder::mark_diverged(int64_t step) const {
  fs::rename(path_of(step), free_name(path_of(step).string() + kDiverged));
}

}  // namespace finetune
