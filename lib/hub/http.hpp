// HTTP requests through libcurl, with redirects followed here so that a token never leaves the server it is for.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>

namespace finetune {

constexpr std::string_view kEncodePassword = "in a password, write # as %23, / as %2F, ? as %3F and @ as %40";

// A failure that may pass if the request is repeated: no route, a timeout, a dropped connection, a busy server.
// Its text never holds an address, since one may carry a password or a signature.
class NetworkError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

struct HttpResponse {
  long status = 0;
  std::map<std::string, std::string> headers;  // names in lower case

  // Empty when absent.
  std::string header(const std::string& name) const;
};

struct HttpRequest {
  std::string url;
  // The longest wait for a connection or for more data, in seconds.
  long patience = 10;
  std::int64_t first_byte = 0;
  // Receives the body of a successful response, piece by piece. Without it the request is a HEAD.
  std::function<void(const HttpResponse&, std::string_view piece)> on_body;
  // Sees each redirect, and returns whether to follow it. Without it all are followed.
  std::function<bool(const HttpResponse&)> on_redirect;
};

// "https://host:443", which holds no password and so can be shown. Empty if `url` is not HTTP or HTTPS.
std::string origin_of(const std::string& url);

// Percent-encodes a part of an address, except for the signs in `kept`.
std::string escape_in_url(std::string_view text, std::string_view kept = "");

class HttpClient {
 public:
  // `token`, if not empty, is sent to `trusted_origin` and nowhere else.
  HttpClient(std::string trusted_origin, std::string token);

  HttpResponse send(const HttpRequest& request);

 private:
  HttpResponse send_once(const HttpRequest& request, const std::string& url);

  std::string trusted_origin_;
  std::string token_;
  std::unique_ptr<void, void (*)(void*)> handle_;  // keeps connections open between requests
};

}  // namespace finetune
