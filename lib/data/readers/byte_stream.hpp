// The bytes of a file or a pipe from start to end, unpacked if they are gzipped.
#pragma once

#include <memory>
#include <string>

#include "core/file.hpp"

namespace finetune {

inline bool is_gzip(std::string_view opening) { return opening.starts_with("\x1f\x8b"); }

class ByteStream {
 public:
  explicit ByteStream(const fs::path& path);
  ~ByteStream();

  // Empty at the end. Blocks depend on the contents alone, not on how a pipe delivers them.
  std::string next_block();

 private:
  struct Inflater;

  std::string read_block();
  std::string inflate_block();

  File file_;
  std::string unused_;
  std::unique_ptr<Inflater> inflater_;
};

}  // namespace finetune
