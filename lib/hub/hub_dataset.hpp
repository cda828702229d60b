// A data set on the hub, pinned to one commit and served from the cache where possible.
#pragma once

#include "hub/hub_cache.hpp"
#include "hub/hub_client.hpp"
#include "hub/hub_name.hpp"

namespace finetune {

class HubDataset {
 public:
  // Finds the commit and lists its files. `shown` names the data set in messages. Every failure is an InputError.
  HubDataset(const HubName& name, std::string shown, const HubSettings& settings);

  const std::string& commit() const { return commit_; }
  // Sorted.
  const std::vector<std::string>& files() const { return files_; }
  // A local path for one of them.
  fs::path fetch(const std::string& file);

 private:
  // Runs `request`, and returns why it failed and what to do about it, or nothing.
  std::optional<std::string> failure_of(const std::function<void()>& request) const;

  std::string shown_;
  bool offline_;
  HubCache cache_;
  HubClient client_;
  std::string commit_;
  std::vector<std::string> files_;
};

}  // namespace finetune
