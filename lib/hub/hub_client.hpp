// Asks the hub about one repository's files and downloads them.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>

#include "hub/http.hpp"
#include "hub/hub_cache.hpp"
#include "hub/hub_settings.hpp"

namespace finetune {

// The hub answered, but will not give what is asked for. The text holds the cause and the remedy.
class HubRefusal : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// The hub's answer about one file. `commit` and `etag` are safe to use as file names.
struct HubFile {
  enum class Presence {
    present,
    absent,     // the hub says that the commit has no such file
    not_served  // a bare 404, as mirrors give for a missing file and a missing model alike
  };

  std::string name;
  Presence presence = Presence::present;
  std::string commit;  // may be empty unless the file is present
  std::string etag;
  std::optional<std::int64_t> size;
};

// Failures are a NetworkError or a HubRefusal, for the caller to put in context.
class HubClient {
 public:
  HubClient(HubSettings settings, std::string repository, RepositoryKind kind = RepositoryKind::model);

  // Runs `request`, and returns why it failed and what to do about it, or nothing.
  std::optional<std::string> failure_of(const std::function<void()>& request) const;

  // `hurry` makes one short attempt, for when the cache can stand in.
  HubFile look_up(const std::string& revision, const std::string& file, bool hurry = false);
  // These two ask the hub's API, which mirrors of models may not have.
  std::string commit_of(const std::string& revision, bool hurry);
  std::vector<std::string> list_files(const std::string& commit);
  // Into the cache's blob, unless this process or another already has.
  void download_once(const HubFile& file, const HubCache& cache);

  [[noreturn]] void refuse_as_unknown(const std::string& revision) const;

 private:
  struct Page {
    std::string body;
    std::string links;
  };

  const char* noun() const { return kind_ == RepositoryKind::model ? "model" : "data set"; }
  std::string api_url(std::string_view question, const std::string& revision) const;
  Page get_page(const std::string& url, const std::string& revision, bool hurry);
  // Continues any earlier attempt. Nothing appears at `destination` until it is whole and matches its checksum.
  void download(const HubFile& file, const fs::path& destination);
  std::string url_of(const std::string& revision, const std::string& file) const;
  std::string token_advice() const;
  void check_status(const HttpResponse& response, const std::string& revision) const;
  HttpResponse send_when_welcome(const HttpRequest& request, bool hurry);
  HubFile look_up_once(const std::string& revision, const std::string& file, bool hurry);
  void fetch_rest(const HubFile& file, File& partial);

  HubSettings settings_;
  RepositoryKind kind_;
  std::string repository_;  // as in an address, so after "datasets/" for one of those
  std::string origin_;
  HttpClient http_;
  std::chrono::steady_clock::time_point welcome_at_;  // until then the hub has asked for no requests
};

}  // namespace finetune
