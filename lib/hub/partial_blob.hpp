// A blob while it is downloaded. Each process writes a file of its own, because a lock cannot be relied on: on
// Lustre, and on NFS without a lock service, it holds within one host only.
#pragma once

#include "core/file.hpp"

namespace finetune {

class PartialBlob {
 public:
  // Starts with what earlier downloads of `blob` have brought.
  explicit PartialBlob(const fs::path& blob);
  PartialBlob(const PartialBlob&) = delete;
  PartialBlob& operator=(const PartialBlob&) = delete;
  // Leaves what has arrived for the next attempt.
  ~PartialBlob();

  File& file() { return file_; }
  void clear() { fs::resize_file(file_.path(), 0); }
  // Makes it the blob, and removes the other downloads of it. A process that loses its file so finds the blob there.
  void finish();

 private:
  fs::path blob_;
  File file_;
};

}  // namespace finetune
