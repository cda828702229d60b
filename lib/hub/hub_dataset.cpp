#include "hub/hub_dataset.hpp"

#include <algorithm>

#include "core/error.hpp"
#include "core/log.hpp"
#include "formats/model_file.hpp"

namespace finetune {

HubDataset::HubDataset(const HubName& name, std::string shown, const HubSettings& settings)
    : shown_(std::move(shown)),
      offline_(settings.offline),
      cache_(settings.cache, name.repository, RepositoryKind::dataset),
      client_(settings, name.repository, RepositoryKind::dataset) {
  const bool pinned = is_commit_id(name.revision);
  commit_ = pinned ? name.revision : cache_.commit_of(name.revision).value_or("");
  std::optional<std::vector<std::string>> listed = commit_.empty() ? std::nullopt : cache_.listing(commit_);
  const auto ask = [&] {
    const std::string commit = pinned ? commit_ : client_.commit_of(name.revision, /*hurry=*/listed.has_value());
    if (commit != commit_ || !listed) {
      listed = client_.list_files(commit);
      cache_.set_listing(commit, *listed);
    }
    commit_ = commit;
    if (!pinned) cache_.set_commit_of(name.revision, commit);
  };
  if (const auto failure = pinned && listed ? std::nullopt : failure_of(ask)) {
    if (!listed) {
      throw InputError("{}: there is no such file, no copy in the cache {}, and {}", shown_, settings.cache.string(),
                       *failure);
    }
    if (!offline_) log::info("{}: using the cached copy, because: {}", shown_, *failure);
  }
  files_ = std::move(listed).value();
  std::ranges::sort(files_);
  files_.erase(std::unique(files_.begin(), files_.end()), files_.end());
  if (const auto outside = std::ranges::find_if_not(files_, stays_inside); outside != files_.end()) {
    throw InputError("{}: lists \"{}\", which is outside its folder; check HF_ENDPOINT", shown_, printable(*outside));
  }
}

std::optional<std::string> HubDataset::failure_of(const std::function<void()>& request) const {
  if (offline_) return "HF_HUB_OFFLINE forbids downloading; unset it, or give the path of the files";
  return client_.failure_of(request);
}

fs::path HubDataset::fetch(const std::string& file) {
  if (const auto cached = cache_.find(commit_, file)) return *cached;
  fs::path path;
  const auto failure = failure_of([&] {
    const HubFile remote = client_.look_up(commit_, file);
    if (remote.presence != HubFile::Presence::present) throw NetworkError("it lists the file, but does not serve it");
    client_.download_once(remote, cache_);
    path = cache_.publish(commit_, file, remote.etag);
  });
  if (failure) throw InputError("{}: needs {}, but {}", shown_, printable(file), *failure);
  return path;
}

}  // namespace finetune
