#include "hub/http.hpp"

#include <curl/curl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <cstdlib>
#include <cstring>
#include <exception>

#include "core/error.hpp"

namespace finetune {
namespace {

constexpr int kMaxRedirects = 10;

struct Transfer {
  const HttpRequest& request;
  HttpResponse response;
  std::exception_ptr failure;  // cannot be thrown through libcurl's C frames
};

std::string lower_case(std::string_view text) {
  std::string lower(text);
  std::transform(lower.begin(), lower.end(), lower.begin(), [](unsigned char letter) { return std::tolower(letter); });
  return lower;
}

size_t receive_header(char* data, size_t /*one*/, size_t bytes, void* context) {
  HttpResponse& response = static_cast<Transfer*>(context)->response;
  std::string_view line(data, bytes);
  line = line.substr(0, line.find_last_not_of(" \t\r\n") + 1);
  if (line.starts_with("HTTP/")) {
    // A proxy's reply may come before the server's own.
    response = {};
    std::from_chars(line.data() + line.find(' ') + 1, line.data() + line.size(), response.status);
  } else if (const size_t colon = line.find(':'); colon != std::string_view::npos) {
    const size_t value = std::min(line.find_first_not_of(" \t", colon + 1), line.size());
    response.headers[lower_case(line.substr(0, colon))] = line.substr(value);
  }
  return bytes;
}

size_t receive_body(char* data, size_t /*one*/, size_t bytes, void* context) {
  Transfer& transfer = *static_cast<Transfer*>(context);
  if (transfer.response.status / 100 != 2) return bytes;
  try {
    transfer.request.on_body(transfer.response, {data, bytes});
    return bytes;
  } catch (...) {
    transfer.failure = std::current_exception();
    return 0;
  }
}

// A libcurl that was built on another system, as in the archive, looks for certificates where that system kept them.
void use_system_certificates(CURL* handle) {
  const char* built_in = curl_version_info(CURLVERSION_NOW)->cainfo;
  if (built_in == nullptr || ::access(built_in, R_OK) == 0) return;
  for (const char* path : {"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt",
                           "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem"}) {
    if (::access(path, R_OK) != 0) continue;
    curl_easy_setopt(handle, CURLOPT_CAINFO, path);
    return;
  }
}

// The curl program reads these variables, but the library does not.
void use_certificate_variables(CURL* handle) {
  for (const char* name : {"CURL_CA_BUNDLE", "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"}) {
    if (const char* path = std::getenv(name); path != nullptr && *path != '\0') {
      curl_easy_setopt(handle, CURLOPT_CAINFO, path);
      break;
    }
  }
  if (const char* path = std::getenv("SSL_CERT_DIR"); path != nullptr && *path != '\0') {
    curl_easy_setopt(handle, CURLOPT_CAPATH, path);
  }
}

// Names the variable that libcurl takes the proxy for `url` from, if any is set.
std::string proxy_advice(const std::string& url) {
  const bool secure = origin_of(url).starts_with("https:");
  for (const char* name :
       {secure ? "https_proxy" : "http_proxy", secure ? "HTTPS_PROXY" : "http_proxy", "all_proxy", "ALL_PROXY"}) {
    const char* value = std::getenv(name);
    if (value == nullptr || *value == '\0') continue;
    const bool has_password = std::strchr(value, '@') != nullptr;
    return fmt::format("; check the proxy in {}{}{}", name, has_password ? ", and " : "",
                       has_password ? kEncodePassword : "");
  }
  return "";
}

// libcurl's detailed text quotes addresses, and pieces of a proxy's that it has misread, so only its fixed text is
// used. The details of a certificate's fault hold no more than the name of a host that answered.
std::string describe_failure(CURL* handle, CURLcode code, const char* details, const std::string& url) {
  if (code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE) {
    return fmt::format("{}; SSL_CERT_FILE can name your network's certificates",
                       *details != '\0' ? details : curl_easy_strerror(code));
  }
  long from_proxy = 0;
  long from_system = 0;
  curl_easy_getinfo(handle, CURLINFO_HTTP_CONNECTCODE, &from_proxy);
  curl_easy_getinfo(handle, CURLINFO_OS_ERRNO, &from_system);
  std::string text =
      from_proxy >= 400 ? fmt::format("the proxy answers HTTP {}", from_proxy) : curl_easy_strerror(code);
  if (code == CURLE_COULDNT_CONNECT && from_system != 0)
    text += fmt::format(": {}", std::strerror(narrow<int>(from_system)));
  return text + proxy_advice(url);
}

CURL* new_handle() {
  static const CURLcode started = curl_global_init(CURL_GLOBAL_DEFAULT);
  CURL* handle = started == CURLE_OK ? curl_easy_init() : nullptr;
  if (handle == nullptr) throw RunError("libcurl does not start; reinstall it, or give the model as a folder");
  return handle;
}

}  // namespace

std::string HttpResponse::header(const std::string& name) const {
  const auto found = headers.find(name);
  return found == headers.end() ? "" : found->second;
}

std::string origin_of(const std::string& url) {
  const std::unique_ptr<CURLU, decltype(&curl_url_cleanup)> parsed(curl_url(), curl_url_cleanup);
  if (curl_url_set(parsed.get(), CURLUPART_URL, url.c_str(), 0) != CURLUE_OK) return "";
  const auto part = [&](CURLUPart which) {
    char* text = nullptr;
    curl_url_get(parsed.get(), which, &text, CURLU_DEFAULT_PORT);
    const std::unique_ptr<char, decltype(&curl_free)> owner(text, curl_free);
    return lower_case(text == nullptr ? "" : text);
  };
  const std::string scheme = part(CURLUPART_SCHEME);
  if (scheme != "http" && scheme != "https") return "";
  return fmt::format("{}://{}:{}", scheme, part(CURLUPART_HOST), part(CURLUPART_PORT));
}

std::string escape_in_url(std::string_view text, std::string_view kept) {
  std::string escaped;
  for (const unsigned char byte : text) {
    const auto is_in = [&](std::string_view signs) { return signs.find(byte) != std::string_view::npos; };
    const bool plain = std::isalnum(byte) != 0 || is_in("-._~") || is_in(kept);
    escaped += plain ? std::string(1, byte) : fmt::format("%{:02X}", byte);
  }
  return escaped;
}

HttpClient::HttpClient(std::string trusted_origin, std::string token)
    : trusted_origin_(std::move(trusted_origin)), token_(std::move(token)), handle_(new_handle(), curl_easy_cleanup) {}

HttpResponse HttpClient::send(const HttpRequest& request) {
  std::string url = request.url;
  for (int redirects = 0; redirects <= kMaxRedirects; ++redirects) {
    HttpResponse response = send_once(request, url);
    char* next = nullptr;
    curl_easy_getinfo(handle_.get(), CURLINFO_REDIRECT_URL, &next);
    if (next == nullptr || (request.on_redirect && !request.on_redirect(response))) return response;
    const std::string origin = origin_of(next);
    if (origin.empty() || (origin.starts_with("http:") && origin_of(url).starts_with("https:"))) {
      throw NetworkError("it redirects to an address that is not HTTPS");
    }
    url = next;
  }
  throw NetworkError("it redirects without end");
}

HttpResponse HttpClient::send_once(const HttpRequest& request, const std::string& url) {
  // A compressed reply would have another length and ETag than the file.
  const std::unique_ptr<curl_slist, decltype(&curl_slist_free_all)> headers(
      curl_slist_append(nullptr, "Accept-Encoding: identity"), curl_slist_free_all);
  if (!token_.empty() && origin_of(url) == trusted_origin_) {
    curl_slist_append(headers.get(), ("Authorization: Bearer " + token_).c_str());
  }
  if (request.first_byte > 0) {
    curl_slist_append(headers.get(), fmt::format("Range: bytes={}-", request.first_byte).c_str());
  }

  Transfer transfer{request, {}, {}};
  std::array<char, CURL_ERROR_SIZE> reason{};
  CURL* handle = handle_.get();
  curl_easy_reset(handle);
  curl_easy_setopt(handle, CURLOPT_URL, url.c_str());
  curl_easy_setopt(handle, CURLOPT_USERAGENT, "finetune");
  curl_easy_setopt(handle, CURLOPT_HTTPHEADER, headers.get());
  curl_easy_setopt(handle, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(handle, CURLOPT_BUFFERSIZE, 512L * 1024);
  curl_easy_setopt(handle, CURLOPT_ERRORBUFFER, reason.data());
  curl_easy_setopt(handle, CURLOPT_HEADERFUNCTION, receive_header);
  curl_easy_setopt(handle, CURLOPT_HEADERDATA, &transfer);
  curl_easy_setopt(handle, CURLOPT_WRITEFUNCTION, receive_body);
  curl_easy_setopt(handle, CURLOPT_WRITEDATA, &transfer);
  curl_easy_setopt(handle, CURLOPT_CONNECTTIMEOUT, std::min(request.patience, 10L));
  if (request.on_body) {
    curl_easy_setopt(handle, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl_easy_setopt(handle, CURLOPT_LOW_SPEED_TIME, request.patience);
  } else {
    curl_easy_setopt(handle, CURLOPT_NOBODY, 1L);
    curl_easy_setopt(handle, CURLOPT_TIMEOUT, request.patience);
  }
  use_system_certificates(handle);
  use_certificate_variables(handle);

  const CURLcode code = curl_easy_perform(handle);
  curl_easy_setopt(handle, CURLOPT_ERRORBUFFER, nullptr);
  if (transfer.failure) std::rethrow_exception(transfer.failure);
  if (code != CURLE_OK) throw NetworkError(describe_failure(handle, code, reason.data(), url));
  if (transfer.response.status == 407) throw NetworkError("the proxy answers HTTP 407" + proxy_advice(url));
  return std::move(transfer.response);
}

}  // namespace finetune
