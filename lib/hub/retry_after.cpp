#include "hub/retry_after.hpp"

#include <curl/curl.h>

#include <algorithm>
#include <charconv>
#include <ctime>
#include <sstream>

namespace finetune {
namespace {

// A fraction of a second counts as a whole one.
std::optional<std::int64_t> whole_seconds(std::string_view text) {
  std::uint32_t seconds = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), seconds);
  if (error == std::errc::result_out_of_range) return UINT32_MAX;
  const bool has_more = end != text.data() + text.size();
  if (error != std::errc() || (has_more && *end != '.')) return std::nullopt;
  return std::int64_t{seconds} + (has_more ? 1 : 0);
}

// A number of seconds, or a date, which is on the server's clock.
std::optional<std::int64_t> from_retry_after(const HttpResponse& response) {
  const std::string value = response.header("retry-after");
  if (const auto seconds = whole_seconds(value)) return seconds;
  const std::time_t then = curl_getdate(value.c_str(), nullptr);
  if (then < 0) return std::nullopt;
  const std::time_t now = curl_getdate(response.header("date").c_str(), nullptr);
  return std::max<std::int64_t>(0, then - (now < 0 ? std::time(nullptr) : now));
}

// A list of quotas such as `"api";r=0;t=55`, with the requests that remain and the seconds until more are allowed.
// The hub sends it with every answer, so only a quota that is used up means anything.
std::optional<std::int64_t> from_rate_limit(std::string header) {
  std::erase(header, ' ');
  std::optional<std::int64_t> longest;
  std::istringstream quotas(header);
  for (std::string quota; std::getline(quotas, quota, ',');) {
    const size_t reset = quota.find(";t=");
    if (reset == std::string::npos || (quota + ";").find(";r=0;") == std::string::npos) continue;
    const std::string rest = quota.substr(reset + 3);
    longest = std::max(longest, whole_seconds(rest.substr(0, rest.find(';'))));
  }
  return longest;
}

}  // namespace

std::optional<std::int64_t> requested_wait(const HttpResponse& response) {
  const auto longest = std::max(from_retry_after(response), from_rate_limit(response.header("ratelimit")));
  return std::min(longest, std::optional(kMaxRequestedSeconds));
}

}  // namespace finetune
