// A plan in words.
#pragma once

#include "core/json.hpp"
#include "plan/planner.hpp"

namespace finetune {

// What a plan's device bytes are for, by name.
std::vector<std::pair<const char*, int64_t>> device_breakdown(const Plan& plan);
// The same for what each rank pins in host RAM.
std::vector<std::pair<const char*, int64_t>> host_breakdown(const Plan& plan);
// What a card's context, NCCL and other programs hold, or what we leave for them.
int64_t reserve_bytes(const Hardware& hardware);

std::string plan_row(std::string_view label, int64_t bytes, std::string_view note = "");
std::string describe_batch(const Workload& workload);
std::string describe_layout(const Layout& layout, const ModelSpec& spec);
// The table of what goes where, over several lines.
std::string describe_plan(const Plan& plan, const Workload& workload, const MemoryConfig& memory,
                          const Hardware& hardware);

// The choices of a layout, under their keys in the config's "memory".
Json layout_json(const Layout& layout);

}  // namespace finetune
