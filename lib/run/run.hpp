// A whole run as one rank sees it: check, plan, load, train, export. Only the leading rank writes.
#pragma once

#include "backend/profiler.hpp"
#include "plan/planner.hpp"
#include "run/checkpointer.hpp"
#include "run/output/output_folder.hpp"
#include "run/output/run_logs.hpp"
#include "run/resume.hpp"
#include "run/samples.hpp"

namespace finetune {

class Run {
 public:
  // Reads and checks everything that can be wrong with the inputs, and prints the plan. Loads no weights.
  Run(const RunConfig& config, Team& team);

  // A stop by a signal is thrown too, as an Error with that exit status.
  void execute();

 private:
  Placement placement() const;
  int64_t settle_start_time(const RunConfig& config);
  Plan choose_plan();
  void warn_of_untrained_tokens();
  void prepare_output();
  void agree_on_checkpoint();
  void load_weights();
  void start_or_resume();
  void train();
  void save_or_stop(bool due);
  void log_step() const;
  void finish();
  Checksums export_model();
  [[noreturn]] void fail(const Error& error, bool on_every_rank);

  Team& team_;
  std::optional<OutputFolder> output_;
  std::optional<StoredCheckpoint> newest_;
  int64_t started_;
  Job job_;
  const RunConfig& config_ = job_.config;
  Workload workload_;
  Corpus corpus_;
  SampleWriter samples_;
  int64_t device_budget_ = 0;
  Plan plan_;
  InitialWeights initial_;
  Inputs inputs_;
  std::unique_ptr<CheckpointReader> resumed_;
  std::optional<FolderContents> result_;
  std::optional<RunLogs> logs_;
  std::optional<Checkpointer> checkpointer_;
  Profiler profiler_{team_.device()};
  std::optional<Trainer> trainer_;
  std::optional<TrainingLoop> loop_;

  RunRecord record_;
  int64_t tokens_ = 0;
  double seconds_ = 0;
  Profile profile_;  // of this process's steps, which took:
  double profiled_seconds_ = 0;
};

}  // namespace finetune
