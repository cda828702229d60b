#include "core/file.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdlib>
#include <cstring>

#include "core/error.hpp"
#include "core/pipes.hpp"

namespace finetune {
namespace {

int open_flags(File::Mode mode) {
  if (mode == File::Mode::read) return O_RDONLY;
  return O_RDWR | O_CREAT | (mode == File::Mode::truncate ? O_TRUNC : 0);
}

[[noreturn]] void fail(const fs::path& path, std::string_view action) {
  const int code = errno;
  const bool full = code == ENOSPC || code == EDQUOT;
  throw RunError("{}: cannot {}: {}{}", path.string(), action, std::strerror(code),
                 full ? "; free some space or write to another disk" : "");
}

}  // namespace

File::File(fs::path path, Mode mode) : path_(std::move(path)) {
  std::error_code unknown;
  if (fs::is_directory(path_, unknown)) throw InputError("{}: is a folder; give the path of a file", path_.string());
  descriptor_ = ::open(readable_path(path_).c_str(), open_flags(mode) | O_CLOEXEC, 0666);
  if (descriptor_ >= 0) return;
  if (mode != Mode::read) fail(path_, "open for writing");
  const int code = errno;
  throw InputError("{}: cannot read: {}; check the path and its permissions", path_.string(), std::strerror(code));
}

File::File(File&& other) noexcept : path_(std::move(other.path_)), descriptor_(std::exchange(other.descriptor_, -1)) {}

File::~File() {
  if (descriptor_ >= 0) ::close(descriptor_);
}

std::int64_t File::size() const {
  struct stat status {};
  if (::fstat(descriptor_, &status) != 0) fail(path_, "get its size");
  return status.st_size;
}

void File::read_at(std::int64_t offset, void* out, std::int64_t bytes) const {
  for (std::int64_t done = 0; done < bytes;) {
    const ssize_t count =
        ::pread(descriptor_, static_cast<char*>(out) + done, static_cast<size_t>(bytes - done), offset + done);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail(path_, "read");
    if (count == 0) {
      throw InputError("{}: ends before byte {}, so it is truncated; copy or download it again", path_.string(),
                       offset + bytes);
    }
    done += count;
  }
}

void File::write_at(std::int64_t offset, const void* data, std::int64_t bytes) {
  for (std::int64_t done = 0; done < bytes;) {
    const ssize_t count =
        ::pwrite(descriptor_, static_cast<const char*>(data) + done, static_cast<size_t>(bytes - done), offset + done);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail(path_, "write");
    done += count;
  }
}

void File::append(std::string_view text) { write_at(size(), text.data(), std::ssize(text)); }

void File::sync() {
  if (::fsync(descriptor_) != 0) fail(path_, "write");
}

std::string read_file(const fs::path& path) {
  const File file(path, File::Mode::read);
  std::string contents;
  contents.reserve(static_cast<size_t>(file.size()));
  std::array<char, 65536> chunk{};
  while (const ssize_t count = ::read(file.descriptor(), chunk.data(), chunk.size())) {
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail(path, "read");
    contents.append(chunk.data(), static_cast<size_t>(count));
  }
  return contents;
}

void write_file_atomically(const fs::path& path, std::string_view contents) {
  const fs::path partial = fmt::format("{}.{}.partial", path.string(), ::getpid());
  try {
    File file(partial, File::Mode::truncate);
    file.append(contents);
    file.sync();
    if (::rename(partial.c_str(), path.c_str()) != 0) fail(path, "replace");
  } catch (...) {
    ::unlink(partial.c_str());
    throw;
  }
}

fs::path expand_home(const std::string& path) {
  const char* home = std::getenv("HOME");
  if (home == nullptr || (path != "~" && !path.starts_with("~/"))) return path;
  return home + path.substr(1);
}

}  // namespace finetune
