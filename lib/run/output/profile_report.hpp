// A profile of the training steps, as a table and as JSON.
#pragma once

#include "backend/profiler.hpp"
#include "core/json.hpp"

namespace finetune {

// Adds `part` to `whole`.
void add_profile(Profile& whole, const Profile& part);

// `seconds` is the time of the steps that were profiled. What no operation accounts for is listed as the host's.
std::string describe_profile(const Profile& profile, double seconds);
Json profile_json(const Profile& profile, double seconds);

}  // namespace finetune
