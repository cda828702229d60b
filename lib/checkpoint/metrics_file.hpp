// The lines of metrics.jsonl.
#pragma once

#include <span>
#include <string_view>

#include "checkpoint/output_names.hpp"
#include "report/run_record.hpp"

namespace finetune {

class JsonNode;

// Those of its members that are measures.
Measures read_measures(const JsonNode& object);

// Each ends with a newline.
std::string metrics_lines(std::span<const StepMetrics> steps);
// The steps must count up from 1. `source` is for messages.
std::vector<StepMetrics> parse_metrics(std::string_view text, const std::string& source);

}  // namespace finetune
