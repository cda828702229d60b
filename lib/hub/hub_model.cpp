#include "hub/hub_model.hpp"

#include <algorithm>
#include <array>

#include "core/error.hpp"
#include "core/log.hpp"
#include "formats/model_file.hpp"

namespace finetune {
namespace {

// A model works without any of these, but differently, so nothing else would notice that a cached copy lacks one.
constexpr std::array<std::string_view, 9> kOptionalFiles = {
    "config.json",           "generation_config.json",  "tokenizer.json",
    "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json",
    "chat_template.jinja",   "chat_template.json",      "additional_chat_templates/tool_use.jinja"};

constexpr std::string_view kOffline = "HF_HUB_OFFLINE forbids downloading; unset it, or give a model's folder";

}  // namespace

HubModel::HubModel(const HubName& name, std::string shown, std::string not_a_folder, const HubSettings& settings)
    : revision_(name.revision),
      shown_(std::move(shown)),
      not_a_folder_(std::move(not_a_folder)),
      cache_root_(settings.cache),
      offline_(settings.offline),
      cache_(settings.cache, name.repository),
      client_(settings, name.repository),
      commit_(is_commit_id(revision_) ? revision_ : "") {}

std::string HubModel::ask_for_commit(const std::string& revision, const std::string& first_file, bool hurry) {
  // A mirror names the commit only for a file that exists, and nearly every repository has one of these.
  std::set<std::string> tried;
  for (const std::string& file : {std::string("config.json"), first_file, std::string("adapter_config.json")}) {
    if (!tried.insert(file).second) continue;
    const HubFile answer = client_.look_up(revision, file, hurry);
    if (answer.presence == HubFile::Presence::not_served || answer.commit.empty()) continue;
    serves_commit_ = true;
    return answer.commit;
  }
  client_.refuse_as_unknown(revision);
}

const std::string& HubModel::pin_commit(const std::string& first_file) {
  if (!commit_.empty()) return commit_;
  const std::optional<std::string> cached = cache_.commit_of(revision_);
  const std::optional<std::string> failure = offline_ ? std::string(kOffline) : client_.failure_of([&] {
    commit_ = ask_for_commit(revision_, first_file, /*hurry=*/cached.has_value());
  });
  if (!failure) {
    cache_.set_commit_of(revision_, commit_);
    return commit_;
  }
  if (!cached) {
    throw InputError("{}: {}, no copy in the cache {}, and {}", shown_, not_a_folder_, cache_root_.string(), *failure);
  }
  if (!offline_) log::info("{}: using the cached copy, because: {}", shown_, *failure);
  hub_is_down_ = true;
  return commit_ = *cached;
}

std::optional<HubFile> HubModel::ask_about(const std::string& file, bool hurry) {
  HubFile remote = client_.look_up(commit_, file, hurry);
  if (remote.presence == HubFile::Presence::present) {
    serves_commit_ = true;
    cache_.note(commit_, file, HubCache::Record::expected);
    return remote;
  }
  // A mirror that lacks the whole commit gives the same bare 404, and has then said nothing about the file.
  const bool by_mirror = remote.presence == HubFile::Presence::not_served;
  if (by_mirror && !serves_commit_) ask_for_commit(commit_, "tokenizer.json", hurry);
  cache_.note(commit_, file, by_mirror ? HubCache::Record::not_served : HubCache::Record::absent);
  absent_.insert(file);
  return std::nullopt;
}

// So that a later run can tell, even offline, what the model lacks from what was never fetched.
void HubModel::ask_about_optional_files() {
  if (std::exchange(asked_about_optional_files_, true)) return;
  std::vector<std::string> unsettled;
  for (const std::string_view name : kOptionalFiles) {
    const std::string file(name);
    if (cache_.find(commit_, file) || cache_.record_of(commit_, file) != HubCache::Record::none) continue;
    cache_.note(commit_, file, HubCache::Record::expected);
    unsettled.push_back(file);
  }
  // A failure leaves the rest expected, and matters only to a run that needs one of them.
  client_.failure_of([&] {
    for (const std::string& file : unsettled) ask_about(file, /*hurry=*/false);
  });
}

fs::path HubModel::fetch(const HubFile& remote) {
  client_.download_once(remote, cache_);
  ask_about_optional_files();
  return cache_.publish(commit_, remote.name, remote.etag);
}

void HubModel::check_absent_offline(const std::string& file) const {
  const bool optional = std::find(kOptionalFiles.begin(), kOptionalFiles.end(), file) != kOptionalFiles.end();
  if (optional && cache_.record_of(commit_, file) == HubCache::Record::expected) fail_missing(file);
}

std::optional<fs::path> HubModel::find(const std::string& file) {
  if (auto cached = cache_.find(pin_commit(file), file)) return cached;
  const HubCache::Record record = cache_.record_of(commit_, file);
  if (record == HubCache::Record::absent || absent_.contains(file)) return std::nullopt;
  if (offline_) {
    check_absent_offline(file);
    return std::nullopt;
  }
  // What a mirror lacked may well exist, so it is asked again for as long as it answers.
  const bool lacked = record == HubCache::Record::not_served;
  if (lacked && hub_is_down_) return std::nullopt;
  std::optional<HubFile> remote;
  std::optional<fs::path> path;
  const std::optional<std::string> failure = client_.failure_of([&] {
    remote = ask_about(file, /*hurry=*/lacked);
    if (remote) path = fetch(*remote);
  });
  hub_is_down_ = failure.has_value();
  if (!failure || (lacked && !remote)) return path;
  if (remote || record == HubCache::Record::expected || !cache_.has_snapshot(commit_)) {
    throw InputError("{}: needs {}, but {}", shown_, printable(file), *failure);
  }
  throw InputError(
      "{}: the cache does not say whether the model has {}, and {}. If the cached copy is whole, set HF_HUB_OFFLINE=1",
      shown_, printable(file), *failure);
}

std::optional<fs::path> HubModel::find_first(const std::vector<std::string>& files) {
  for (const std::string& file : files) {
    pin_commit(file);
    if (!offline_ && !hub_is_down_) break;
    if (auto cached = cache_.find(commit_, file)) return cached;
  }
  for (const std::string& file : files) {
    if (auto path = find(file)) return path;
  }
  return std::nullopt;
}

void HubModel::fail_missing(const std::string& what) const {
  if (offline_) throw InputError("{}: the cached copy has no {}, and {}", shown_, what, kOffline);
  throw InputError("{}: has no {} on the hub; choose a model in the transformers format", shown_, what);
}

}  // namespace finetune
