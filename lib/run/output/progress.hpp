// A run's record so far, and the places that show it: the terminal, metrics.jsonl, the report and TensorBoard.
#pragma once

#include "run/output/pace.hpp"
#include "run/output/run_logs.hpp"

namespace finetune {

class Progress {
 public:
  // With no `output` it writes no files.
  Progress(RunRecord record, const std::optional<fs::path>& output);

  const RunRecord& record() const { return record_; }
  double seconds() const { return totals_.seconds; }

  void add_step(const StepMetrics& metrics);
  void add_final_samples(const std::vector<std::string>& texts);
  void end(RunState state, const std::string& failure = "");

 private:
  RunRecord record_;
  std::optional<RunLogs> logs_;
  Pace pace_;
  RunTotals totals_;
};

}  // namespace finetune
