// A folder that is built under another name, and appears only once it is whole and on the disk.
#pragma once

#include "core/file.hpp"

namespace finetune {

// Returns once the folder's list of names is on the disk.
void sync_entries(const fs::path& folder);

class StagedFolder {
 public:
  static constexpr std::string_view kSuffix = ".partial";
  static fs::path draft_of(const fs::path& destination) { return destination.string().append(kSuffix); }

  // Whoever owns the place must first clear what an earlier attempt left.
  explicit StagedFolder(const fs::path& destination);
  StagedFolder(const StagedFolder&) = delete;
  // Removes the draft, unless it was published.
  ~StagedFolder();

  const fs::path& draft() const { return draft_; }
  // Replaces nothing but an empty folder. The draft's files must have been synced.
  void publish();

 private:
  fs::path destination_;
  fs::path draft_;
};

}  // namespace finetune
