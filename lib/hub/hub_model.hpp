// A model on the hub, pinned to one commit and served from the cache where possible.
#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "hub/hub_cache.hpp"
#include "hub/hub_client.hpp"
#include "hub/hub_name.hpp"

namespace finetune {

class HubModel {
 public:
  // `shown` names the model in messages. `not_a_folder` opens the message when the model cannot be had at all, since
  // the user may have meant a folder.
  HubModel(const HubName& name, std::string shown, std::string not_a_folder, const HubSettings& settings);

  const std::string& commit() { return pin_commit("adapter_config.json"); }
  // Nothing only if the hub has said that there is no such file, now or earlier. When it cannot be asked that is an
  // InputError, except offline, where the cache stands for the model as far as it has no record to the contrary.
  std::optional<fs::path> find(const std::string& file);
  // `files` are forms of one thing, so any that is cached will do while the hub cannot be asked.
  std::optional<fs::path> find_first(const std::vector<std::string>& files);
  [[noreturn]] void fail_missing(const std::string& what) const;

 private:
  const std::string& pin_commit(const std::string& first_file);
  std::string ask_for_commit(const std::string& revision, const std::string& first_file, bool hurry);
  std::optional<HubFile> ask_about(const std::string& file, bool hurry);
  void ask_about_optional_files();
  fs::path fetch(const HubFile& remote);
  void check_absent_offline(const std::string& file) const;

  std::string revision_;
  std::string shown_;
  std::string not_a_folder_;
  fs::path cache_root_;
  bool offline_;
  HubCache cache_;
  HubClient client_;
  std::string commit_;
  bool serves_commit_ = false;  // the hub has shown that it has the commit
  bool hub_is_down_ = false;    // so it is asked only for what the cache cannot settle
  bool asked_about_optional_files_ = false;
  std::set<std::string> absent_;
};

}  // namespace finetune
