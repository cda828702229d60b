// Positioned reads of the members of a zip archive that are stored without compression, as torch.save stores them.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "formats/tensor_index.hpp"

namespace finetune {

struct ZipMember {
  std::shared_ptr<ByteSource> source;  // keeps the archive open
  int64_t size = 0;
};

class ZipArchive {
 public:
  explicit ZipArchive(const fs::path& path);

  // Empty for an empty archive.
  std::string first_name() const;
  std::optional<ZipMember> find(const std::string& name) const;

 private:
  class Handle;
  class MemberBytes;

  std::shared_ptr<Handle> handle_;
};

}  // namespace finetune
