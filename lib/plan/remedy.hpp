// What to change when a run does not fit.
#pragma once

#include "plan/planner.hpp"

namespace finetune {

// The most tokens in a row with which the run fits, below the workload's own and from `shortest` up.
std::optional<int64_t> longest_that_fits(const Workload& workload, const MemoryConfig& memory, const Hardware& hardware,
                                         int64_t shortest);

// For a plan that does not fit: by how much, and the smallest change after which it would.
std::string explain_misfit(const Plan& plan, const Workload& workload, const MemoryConfig& memory,
                           const Hardware& hardware);

}  // namespace finetune
