#include "hub/partial_blob.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <map>
#include <random>

namespace finetune {
namespace {

// A download in progress is BLOB.finetune.HOST.PID.RANDOM.incomplete. One that was given up is BLOB.incomplete.
std::string prefix_in_progress(const fs::path& blob) { return blob.string() + ".finetune."; }
fs::path given_up_path(const fs::path& blob) { return blob.string() + ".incomplete"; }

std::string prefix_on_this_host(const fs::path& blob) {
  std::array<char, 65> host{};
  ::gethostname(host.data(), host.size() - 1);
  return fmt::format("{}{:x}.", prefix_in_progress(blob), std::hash<std::string_view>()(host.data()));
}

// The largest first.
std::multimap<std::uintmax_t, fs::path, std::greater<>> downloads_of(const fs::path& blob) {
  std::multimap<std::uintmax_t, fs::path, std::greater<>> found;
  std::error_code error;
  for (fs::directory_iterator entry(blob.parent_path(), error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    const fs::path& path = entry->path();
    if (path != given_up_path(blob) && !path.string().starts_with(prefix_in_progress(blob))) continue;
    std::error_code gone;
    if (const std::uintmax_t size = fs::file_size(path, gone); !gone) found.emplace(size, path);
  }
  return found;
}

bool has_no_writer(const fs::path& download, const fs::path& blob) {
  if (download == given_up_path(blob)) return true;
  const std::string prefix = prefix_on_this_host(blob);
  if (!download.string().starts_with(prefix)) return false;
  const pid_t writer = std::atoi(download.c_str() + prefix.size());
  return writer > 0 && ::kill(writer, 0) != 0 && errno == ESRCH;
}

fs::path start_own_download(const fs::path& blob) {
  fs::path own = fmt::format("{}{}.{:x}.incomplete", prefix_on_this_host(blob), ::getpid(), std::random_device()());
  const auto earlier = downloads_of(blob);
  if (earlier.empty()) return own;
  const fs::path& largest = earlier.begin()->second;
  std::error_code start_afresh;
  if (has_no_writer(largest, blob)) {
    fs::rename(largest, own, start_afresh);
  } else {
    fs::copy_file(largest, own, start_afresh);
  }
  return own;
}

}  // namespace

PartialBlob::PartialBlob(const fs::path& blob) : blob_(blob), file_(start_own_download(blob), File::Mode::update) {}

PartialBlob::~PartialBlob() {
  std::error_code gone;
  if (!fs::exists(blob_, gone)) fs::rename(file_.path(), given_up_path(blob_), gone);
  fs::remove(file_.path(), gone);
}

void PartialBlob::finish() {
  file_.sync();
  // A blob that is there may be open on another host, where replacing it would make the reads fail.
  if (!fs::exists(blob_)) fs::rename(file_.path(), blob_);
  std::error_code gone;
  for (const auto& [size, path] : downloads_of(blob_)) fs::remove(path, gone);
}

}  // namespace finetune
