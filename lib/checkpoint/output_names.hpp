// What a run puts in its output folder.
#pragma once

#include <fmt/format.h>

#include <array>
#include <string>

namespace finetune {

constexpr const char* kModelFolder = "model";
constexpr const char* kAdapterFolder = "adapter";
constexpr const char* kCheckpointsFolder = "checkpoints";
// The results that the run had before it was lengthened, a folder for each.
constexpr const char* kEarlierFolder = "earlier";
constexpr const char* kEventsFolder = "tensorboard";
constexpr const char* kMetricsFile = "metrics.jsonl";
constexpr const char* kReportFile = "report.html";
// DPO's scores of the pairs under the model as it began.
constexpr const char* kReferenceFile = "reference-scores.bin";
// Its presence marks the run as finished.
constexpr const char* kSummaryFile = "summary.json";

inline constexpr std::array kOutputNames{kModelFolder,   kAdapterFolder, kCheckpointsFolder,
                                         kEarlierFolder, kEventsFolder,  kMetricsFile,
                                         kReportFile,    kSummaryFile,   kReferenceFile};

// In a checkpoint.
constexpr const char* kRecordFile = "checkpoint.json";

constexpr std::string_view kStepPrefix = "step-";
inline std::string step_name(int64_t step) { return fmt::format("{}{:08}", kStepPrefix, step); }

}  // namespace finetune
