// How long a busy server asks its clients to stay away.
#pragma once

#include <cstdint>
#include <optional>

#include "io/http.hpp"

namespace finetune {

// The longest wait, in seconds, that the Retry-After and RateLimit headers ask for. Nothing if they ask for none.
std::optional<std::int64_t> requested_wait(const HttpResponse& response);

}  // namespace finetune
