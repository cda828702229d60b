#include "core/pipes.hpp"

#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <mutex>

#include "core/error.hpp"

namespace finetune {
namespace {

struct PipeRegistry {
  std::mutex mutex;
  KeptPipes pipes;
};

PipeRegistry& pipe_registry() {
  static PipeRegistry instance;
  return instance;
}

bool is_pipe(const fs::path& path) {
  std::error_code unknown;
  const fs::file_status status = fs::status(path, unknown);
  const std::string& name = path.native();
  const bool inherited = name == "/dev/stdin" || name.starts_with("/dev/fd/") || name.starts_with("/proc/self/fd/");
  return fs::is_fifo(status) || (inherited && fs::is_regular_file(status));
}

}  // namespace

fs::path temporary_folder() {
  const char* chosen = std::getenv("TMPDIR");
  return chosen != nullptr && fs::is_directory(chosen) ? chosen : "/tmp";
}

File nameless_file(const fs::path& folder) {
  std::string name = folder / "finetune-XXXXXX";
  const int descriptor = ::mkstemp(name.data());
  if (descriptor < 0) {
    throw RunError(
        "{}: cannot write a temporary file there: {}; set TMPDIR or FINETUNE_CACHE to a folder that has room",
        folder.string(), std::strerror(errno));
  }
  ::close(descriptor);
  File file(name, File::Mode::update);
  ::unlink(name.c_str());
  return file;
}

void keep_if_pipe(const fs::path& path) {
  if (readable_path(path) != path || !is_pipe(path)) return;
  const File pipe(path, File::Mode::read);
  File copy = nameless_file(temporary_folder());
  std::string block(size_t{1} << 16, '\0');
  while (const ssize_t count = ::read(pipe.descriptor(), block.data(), block.size())) {
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) throw RunError("{}: cannot read: {}", path.string(), std::strerror(errno));
    copy.append({block.data(), static_cast<size_t>(count)});
  }
  // Unlike the original, the duplicate stays open in child processes.
  const int descriptor = ::dup(copy.descriptor());
  if (descriptor < 0)
    throw RunError("{}: cannot keep a copy: {}; raise ulimit -n", path.string(), std::strerror(errno));
  adopt_kept_pipes({{path, descriptor}});
}

fs::path readable_path(const fs::path& path) {
  const KeptPipes pipes = kept_pipes();
  const auto found = pipes.find(path);
  return found == pipes.end() ? path : fs::path(fmt::format("/proc/self/fd/{}", found->second));
}

KeptPipes kept_pipes() {
  const std::scoped_lock lock(pipe_registry().mutex);
  return pipe_registry().pipes;
}

void adopt_kept_pipes(const KeptPipes& pipes) {
  const std::scoped_lock lock(pipe_registry().mutex);
  pipe_registry().pipes.insert(pipes.begin(), pipes.end());
}

}  // namespace finetune
