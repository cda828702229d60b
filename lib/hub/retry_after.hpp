// How long a busy server asks its clients to stay away.
#pragma once

#include <cstdint>
#include <optional>

#include "hub/http.hpp"

namespace finetune {

// Longer requests are cut to this, which is a year, so that a wait can be added to any clock.
constexpr std::int64_t kMaxRequestedSeconds = std::int64_t{365} * 24 * 3600;

// The longest wait, in seconds, that the Retry-After and RateLimit headers ask for. Nothing if they ask for none.
std::optional<std::int64_t> requested_wait(const HttpResponse& response);

}  // namespace finetune
