// Bytes from start to end: those of a file or a pipe, or what another stream's unpack to.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "core/file.hpp"

namespace finetune {

class ByteStream {
 public:
  static constexpr size_t kBlockBytes = 65536;

  ByteStream(const ByteStream&) = delete;
  virtual ~ByteStream() = default;

  const std::string& name() const { return name_; }
  // The first block, which stays unread.
  std::string_view opening();
  // Empty at the end. Blocks depend on the contents alone, not on how a pipe delivers them. Growing too much beyond the
  // file on the disk is an InputError.
  std::string next_block();
  // All of an unread stream, for a format that is not read in order. Any but a regular file's is copied to $TMPDIR.
  virtual File whole_file();
  // Whether this is JSON Lines that was made from a table's rows, and so is UTF-8 whatever the settings say.
  virtual bool is_converted() const { return false; }

 protected:
  // For a file on the disk.
  explicit ByteStream(std::string name);
  // For what is unpacked from `source`.
  ByteStream(std::string name, const ByteStream& source);

  // At most kBlockBytes, as a rule. Empty only at the end.
  virtual std::string read_block() = 0;
  virtual int64_t max_growth() const;
  // Says that the file on the disk has been read this far.
  void reached(int64_t position);

 private:
  struct Growth;

  std::string name_;
  std::shared_ptr<Growth> growth_;  // shared by all that come from one file
  size_t depth_ = 0;
  std::optional<std::string> opening_;
};

std::unique_ptr<ByteStream> open_file_bytes(const fs::path& path);

// `what` is such as "the zip archive".
[[noreturn]] void fail_unpacking(const std::string& name, std::string_view what, std::string_view cause);

}  // namespace finetune
