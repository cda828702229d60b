// metrics.jsonl, the report and TensorBoard's file. One that cannot be written is a warning, and never ends the run.
#pragma once

#include <chrono>
#include <functional>
#include <set>

#include "report/tensorboard.hpp"

namespace finetune {

class RunLogs {
 public:
  // Makes them hold just the steps so far.
  RunLogs(fs::path output, const RunRecord& record);

  // Adds the record's newest step.
  void add_step(const RunRecord& record);
  // Brings the report up to date, and the metrics too if a line was lost.
  void refresh(const RunRecord& record);

 private:
  void rewrite_metrics(const RunRecord& record);
  bool try_to_write(const char* name, const std::function<void()>& write);

  fs::path output_;
  std::optional<File> metrics_;
  std::optional<TensorBoardLog> events_;
  std::chrono::steady_clock::time_point next_refresh_;
  std::set<std::string> warned_of_;
};

}  // namespace finetune
