#include "core/staged_folder.hpp"

#include <fcntl.h>
#include <unistd.h>

#include "core/error.hpp"

namespace finetune {

// Some file systems cannot sync a folder, and there is then nothing more to be done.
void sync_entries(const fs::path& folder) {
  const int descriptor = ::open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (descriptor < 0) return;
  ::fsync(descriptor);
  ::close(descriptor);
}

StagedFolder::StagedFolder(const fs::path& destination) : destination_(destination), draft_(draft_of(destination)) {
  std::error_code failure;
  if (!fs::create_directories(draft_, failure) && !failure) failure = std::make_error_code(std::errc::file_exists);
  if (failure) {
    throw RunError("{}: cannot create the folder: {}; check the disk's space and permissions", draft_.string(),
                   failure.message());
  }
}

StagedFolder::~StagedFolder() {
  std::error_code ignored;
  fs::remove_all(draft_, ignored);
}

void StagedFolder::publish() {
  sync_entries(draft_);
  fs::rename(draft_, destination_);
  sync_entries(destination_.parent_path());
}

}  // namespace finetune
