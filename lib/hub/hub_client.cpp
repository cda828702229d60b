#include "hub/hub_client.hpp"

#include <algorithm>
#include <charconv>
#include <chrono>
#include <set>
#include <thread>

#include "core/arithmetic.hpp"
#include "core/error.hpp"
#include "core/log.hpp"
#include "core/wording.hpp"
#include "formats/json_node.hpp"
#include "hub/etag.hpp"
#include "hub/partial_blob.hpp"
#include "hub/retry_after.hpp"

namespace finetune {
namespace {

using Clock = std::chrono::steady_clock;

constexpr long kHurriedPatience = 3;
constexpr int kLookUpAttempts = 3;
constexpr int kAttemptsWithoutProgress = 5;
// For one request. The hub counts its quotas over five minutes.
constexpr std::chrono::seconds kLongestWait{600};
constexpr int kMaxRequestedWaits = 10;
constexpr int kMaxGuessedWaits = 4;
// Smaller files arrive too quickly to be worth a line.
constexpr std::int64_t kAnnouncedBytes = 8 * kMiB;

constexpr size_t kMaxPageBytes = 64 * kMiB;
constexpr size_t kMaxPages = 10'000;

// The hub has had all the time that it gets, so the request is not repeated.
class StillBusy : public NetworkError {
 public:
  using NetworkError::NetworkError;
};

bool is_busy(const HttpResponse& response) {
  return response.status == 408 || response.status == 429 || response.status >= 500;
}

void back_off(int failures) { std::this_thread::sleep_for(std::chrono::milliseconds(125 << failures)); }

std::optional<std::int64_t> parse_size(const std::string& text) {
  std::int64_t size = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), size);
  if (error != std::errc() || end != text.data() + text.size() || size < 0) return std::nullopt;
  return size;
}

void check_space(const fs::path& folder, const std::string& file, std::int64_t needed) {
  std::error_code unknown;
  const fs::space_info space = fs::space(folder, unknown);
  if (unknown || space.capacity == 0 || std::cmp_greater_equal(space.available, needed)) return;
  throw RunError("{}: has {} free and {} needs {}; free some space, or set HF_HOME to a folder on a larger disk",
                 folder.string(), format_bytes(static_cast<std::int64_t>(space.available)), file, format_bytes(needed));
}

template <class Request>
auto with_retries(bool hurry, const Request& request) {
  for (int failures = 1;; ++failures) {
    try {
      return request();
    } catch (const StillBusy&) {
      throw;
    } catch (const NetworkError&) {
      if (hurry || failures == kLookUpAttempts) throw;
      back_off(failures);
    }
  }
}

// The address in a Link header such as `<https://...>; rel="next"`, or else nothing.
std::string next_link(std::string_view links) {
  for (size_t start = 0; (start = links.find('<')) != links.npos;) {
    links.remove_prefix(start + 1);
    const std::string_view link = links.substr(0, links.find('<'));
    const size_t end = link.find('>');
    const auto says = [&](std::string_view relation) { return link.find(relation, end) != link.npos; };
    if (says("rel=\"next\"") || says("rel=next")) return std::string(link.substr(0, end));
  }
  return "";
}

template <class Read>
void read_api_answer(const std::string& body, const Read& read) {
  try {
    read(JsonNode::parse(body, "the answer"));
  } catch (const InputError&) {
    throw NetworkError("what answers there does not follow the hub's API");
  }
}

class DownloadMeter {
 public:
  DownloadMeter(const HubFile& file, std::int64_t first_byte) : file_(file), first_byte_(first_byte) {}

  void show(std::int64_t bytes) const {
    const double seconds = std::chrono::duration<double>(Clock::now() - start_).count();
    if (seconds < 0.5 || bytes <= first_byte_) return;
    const double rate = static_cast<double>(bytes - first_byte_) / seconds;
    std::string line = fmt::format("downloading {}: {}", file_.name, format_bytes(bytes));
    if (file_.size) {
      line += fmt::format(" of {}, {} left", format_bytes(*file_.size),
                          format_duration(static_cast<double>(*file_.size - bytes) / rate));
    }
    log::progress(fmt::format("{}, {}/s", line, format_bytes(static_cast<std::int64_t>(rate))));
  }

 private:
  const HubFile& file_;
  std::int64_t first_byte_;
  Clock::time_point start_ = Clock::now();
};

}  // namespace

HubClient::HubClient(HubSettings settings, std::string repository, RepositoryKind kind)
    : settings_(std::move(settings)),
      kind_(kind),
      repository_(kind == RepositoryKind::model ? std::move(repository) : "datasets/" + repository),
      origin_(origin_of(settings_.endpoint)),
      http_(origin_, settings_.token) {}

std::string HubClient::url_of(const std::string& revision, const std::string& file) const {
  return fmt::format("{}/{}/resolve/{}/{}", settings_.endpoint, repository_, escape_in_url(revision),
                     escape_in_url(file, "/"));
}

std::string HubClient::token_advice() const {
  if (!settings_.token.empty()) return fmt::format("see that {} is valid and may read it", settings_.token_source);
  return fmt::format("{}set HF_TOKEN to a token that may read it",
                     settings_.token_forbidden ? "unset HF_HUB_DISABLE_IMPLICIT_TOKEN and " : "");
}

void HubClient::refuse_as_unknown(const std::string& revision) const {
  throw HubRefusal(fmt::format("the hub at {} has no such {}{}, or it is private; check the spelling, or {}", origin_,
                               noun(), revision == "main" ? "" : " or revision", token_advice()));
}

void HubClient::check_status(const HttpResponse& response, const std::string& revision) const {
  const long status = response.status;
  if (status < 400) return;
  const std::string code = response.header("x-error-code");
  // With a token that it knows, the hub answers 403 or 404. Mirrors may not, and so their code is believed.
  const std::string said = response.header("x-error-message");
  const bool blames_token = said.starts_with("Invalid credentials") || said.find("expired") != std::string::npos;
  if (status == 401 && !settings_.token.empty() && (code.empty() || blames_token)) {
    throw HubRefusal(fmt::format(
        "the hub at {} rejects {}, which may have expired; replace it (`hf auth login` stores a new one), or set "
        "HF_HUB_DISABLE_IMPLICIT_TOKEN=1 if the {} is public",
        origin_, settings_.token_source, noun()));
  }
  if (code == "GatedRepo") {
    throw HubRefusal(fmt::format(
        "the {} is gated; accept its terms at https://huggingface.co/{}, {}", noun(), repository_,
        settings_.token.empty() ? "then " + token_advice()
                                : fmt::format("with the account that {} belongs to", settings_.token_source)));
  }
  if (code == "RevisionNotFound") {
    throw HubRefusal(
        fmt::format("the hub at {} has no revision {} of {}; give one of its branches, tags or commits after the @",
                    origin_, revision, repository_));
  }
  if (code == "RepoNotFound" || status == 401 || status == 404) refuse_as_unknown(revision);
  throw HubRefusal(
      fmt::format("the hub at {} refuses it with HTTP {}; check the spelling, and if it is gated or private, {}",
                  origin_, status, token_advice()));
}

HttpResponse HubClient::send_when_welcome(const HttpRequest& request, bool hurry) {
  std::optional<Clock::time_point> deadline;
  for (int requested_waits = 0, guessed_waits = 0;;) {
    if (const Clock::time_point now = Clock::now(); now < welcome_at_) {
      const std::string wait = format_duration(
          std::chrono::duration<double>(std::chrono::ceil<std::chrono::seconds>(welcome_at_ - now)).count());
      if (!deadline) deadline = now + kLongestWait;
      if (hurry || welcome_at_ > *deadline)
        throw StillBusy(fmt::format("it is busy, and asks to be tried again in {}", wait));
      log::info("the hub is busy; waiting {}, as it asks", wait);
      std::this_thread::sleep_until(welcome_at_);
    }
    HttpResponse response = http_.send(request);
    if (!is_busy(response)) return response;
    const std::optional<std::int64_t> seconds = requested_wait(response);
    // The hub rounds down, so it may ask for no wait at all.
    if (seconds) welcome_at_ = Clock::now() + std::chrono::seconds(*seconds) + std::chrono::milliseconds(500);
    if (hurry || (seconds ? ++requested_waits > kMaxRequestedWaits : ++guessed_waits > kMaxGuessedWaits)) {
      throw StillBusy(fmt::format("it answers HTTP {}", response.status));
    }
    if (!seconds) back_off(guessed_waits + 1);
  }
}

HubFile HubClient::look_up_once(const std::string& revision, const std::string& file, bool hurry) {
  const long patience = hurry ? std::min(kHurriedPatience, settings_.metadata_patience) : settings_.metadata_patience;
  // A large file is described by the redirect to its storage, whose own ETag is not the checksum.
  HttpResponse first_said;
  HttpRequest request{.url = url_of(revision, file), .patience = patience};
  request.on_redirect = [&](const HttpResponse& redirect) {
    for (const char* name : {"x-repo-commit", "x-linked-etag", "x-linked-size"}) {
      if (redirect.headers.contains(name)) first_said.headers.emplace(name, redirect.header(name));
    }
    return first_said.headers.size() < 3;
  };
  HttpResponse response = send_when_welcome(request, hurry);
  for (const auto& [name, value] : first_said.headers) response.headers[name] = value;
  const auto either = [&](const char* linked, const char* own) {
    return response.header(response.headers.contains(linked) ? linked : own);
  };

  HubFile answer{.name = file, .commit = is_commit_id(revision) ? revision : response.header("x-repo-commit")};
  if (!is_commit_id(answer.commit)) answer.commit.clear();
  const std::string code = response.header("x-error-code");
  // A 404 for a file that a redirect has described is the storage's fault.
  const bool described = response.headers.contains("x-linked-etag");
  if (response.status == 404 && described) throw NetworkError("it redirects to storage that answers HTTP 404");
  if (response.status == 404 && (code.empty() || code == "EntryNotFound")) {
    answer.presence = code.empty() ? HubFile::Presence::not_served : HubFile::Presence::absent;
    return answer;
  }
  check_status(response, revision);
  answer.etag = parse_etag(either("x-linked-etag", "etag"));
  answer.size = parse_size(either("x-linked-size", "content-length"));
  if (answer.commit.empty() || answer.etag.empty()) {
    throw NetworkError(fmt::format("what answers there gives no valid {}, so it is not a model hub",
                                   answer.commit.empty() ? "commit id" : "ETag"));
  }
  return answer;
}

HubFile HubClient::look_up(const std::string& revision, const std::string& file, bool hurry) {
  return with_retries(hurry, [&] { return look_up_once(revision, file, hurry); });
}

std::optional<std::string> HubClient::failure_of(const std::function<void()>& request) const {
  try {
    request();
    return std::nullopt;
  } catch (const NetworkError& error) {
    return fmt::format("cannot reach the hub at {} ({}); check the connection and HF_ENDPOINT, or give a {}'s folder",
                       origin_, error.what(), noun());
  } catch (const HubRefusal& refusal) {
    return refusal.what();
  }
}

std::string HubClient::api_url(std::string_view question, const std::string& revision) const {
  return fmt::format("{}/api/{}{}/{}/{}", settings_.endpoint, kind_ == RepositoryKind::model ? "models/" : "",
                     repository_, question, escape_in_url(revision));
}

HubClient::Page HubClient::get_page(const std::string& url, const std::string& revision, bool hurry) {
  return with_retries(hurry, [&] {
    Page page;
    HttpRequest request{.url = url, .patience = hurry ? kHurriedPatience : settings_.download_patience};
    request.on_body = [&](const HttpResponse&, std::string_view piece) {
      if ((page.body += piece).size() > kMaxPageBytes) throw NetworkError("its answer has no end");
    };
    const HttpResponse response = send_when_welcome(request, hurry);
    check_status(response, revision);
    page.links = response.header("link");
    return page;
  });
}

std::string HubClient::commit_of(const std::string& revision, bool hurry) {
  std::string commit;
  read_api_answer(get_page(api_url("revision", revision), revision, hurry).body,
                  [&](const JsonNode& answer) { commit = answer.at("sha").text(); });
  if (!is_commit_id(commit)) throw NetworkError("what answers there gives no valid commit id");
  return commit;
}

std::vector<std::string> HubClient::list_files(const std::string& commit) {
  const std::string tree = api_url("tree", commit);
  std::vector<std::string> files;
  std::set<std::string> asked;
  for (std::string url = tree + "?recursive=true&expand=false"; !url.empty();) {
    if (!asked.insert(url).second || asked.size() > kMaxPages) throw NetworkError("its list of files has no end");
    const Page page = get_page(url, commit, /*hurry=*/false);
    read_api_answer(page.body, [&](const JsonNode& items) {
      for (const JsonNode& item : items.items()) {
        if (item.at("type").text() == "file") files.push_back(item.at("path").text());
      }
    });
    // Only the query is followed, because a mirror passes on links to the hub that it stands in for.
    const std::string next = next_link(page.links);
    url = next.empty() ? "" : tree + next.substr(std::min(next.find('?'), next.size()));
  }
  return files;
}

void HubClient::download_once(const HubFile& file, const HubCache& cache) {
  const fs::path blob = cache.blob(file.etag);
  const auto arrived = [&] { return fs::exists(blob) || cache.find(file.commit, file.name); };
  const File lock = cache.lock_blob(file.etag, file.name);
  try {
    if (!arrived()) download(file, blob);
  } catch (const std::runtime_error&) {
    // A process that the lock did not hold back may have finished first, and cleared this download away.
    if (!arrived()) throw;
  }
}

void HubClient::fetch_rest(const HubFile& file, File& partial) {
  std::int64_t position = partial.size();
  if (file.size && position == *file.size) return;
  const DownloadMeter meter(file, position);
  bool started = false;
  HttpRequest request{
      .url = url_of(file.commit, file.name), .patience = settings_.download_patience, .first_byte = position};
  request.on_body = [&](const HttpResponse& response, std::string_view piece) {
    if (!std::exchange(started, true)) {
      // A server that ignores the range sends the file from its start.
      if (response.status != 206) {
        position = 0;
      } else if (!response.header("content-range").starts_with(fmt::format("bytes {}-", position))) {
        throw NetworkError("it sends another part of the file than was asked for");
      }
    }
    if (file.size && std::ssize(piece) > *file.size - position) throw NetworkError("it sends more than it announced");
    partial.write_at(position, piece.data(), std::ssize(piece));
    position += std::ssize(piece);
    meter.show(position);
  };
  check_status(send_when_welcome(request, /*hurry=*/false), file.commit);
  if (file.size && position < *file.size) throw NetworkError("the transfer ended early");
}

void HubClient::download(const HubFile& file, const fs::path& destination) {
  PartialBlob blob(destination);
  File& partial = blob.file();
  if (!file.size || partial.size() > *file.size) blob.clear();
  const std::int64_t remaining = file.size.value_or(0) - partial.size();
  check_space(destination.parent_path(), file.name, remaining);
  if (remaining >= kAnnouncedBytes) {
    log::info("{} {} of {} ({})", partial.size() > 0 ? "resuming" : "downloading", file.name, repository_,
              format_bytes(remaining));
  }

  bool restarted = false;
  for (int failures = 0;;) {
    const std::int64_t before = partial.size();
    try {
      fetch_rest(file, partial);
    } catch (const NetworkError& error) {
      failures = partial.size() > before ? 0 : failures + 1;
      if (failures == kAttemptsWithoutProgress || dynamic_cast<const StillBusy*>(&error) != nullptr) {
        throw NetworkError(fmt::format("{}; the download of {} stopped after {}, and will resume from there",
                                       error.what(), file.name, format_bytes(partial.size())));
      }
      log::warning("the download of {} was interrupted ({}); trying again", file.name, error.what());
      back_off(failures);
      continue;
    }
    if (matches_etag(partial, file.etag, file.name)) break;
    blob.clear();
    if (std::exchange(restarted, true)) {
      throw HubRefusal(fmt::format(
          "{} arrived twice with the wrong checksum and was discarded; check any proxy or mirror on the way to {}",
          file.name, origin_));
    }
    log::warning("{} arrived with the wrong checksum; downloading it again", file.name);
  }
  blob.finish();
}

}  // namespace finetune
