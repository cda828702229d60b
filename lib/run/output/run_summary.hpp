// A run's facts, for report.html and summary.json.
#pragma once

#include "checkpoint/checkpoint_record.hpp"
#include "core/json.hpp"
#include "formats/checksums.hpp"
#include "plan/planner.hpp"
#include "run/inputs/corpus.hpp"

namespace finetune {

// What a later command needs of summary.json.
struct FinishedRun {
  int64_t steps = 0;
  int64_t started = 0;
  RunIdentity identity;
  Checksums files;  // of the result folder. The first release recorded none
};

struct RunFacts {
  const Job& job;
  const Corpus& corpus;
  const Workload& workload;
  const Plan& plan;
  const DeviceInfo& device;
  Placement placement;
  int64_t started;
  RunIdentity identity;
};

// With no steps yet.
RunRecord new_record(const RunFacts& facts, int64_t device_budget, const std::vector<std::string>& prompts);

Json summary_json(const RunFacts& facts, const RunRecord& record, const Checksums& files, int64_t peak_bytes);

// Nothing if the folder holds no finished run.
std::optional<FinishedRun> read_summary(const fs::path& output);

}  // namespace finetune
