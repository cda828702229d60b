// The phases of a run before any weight is loaded. Between them they find whatever can be wrong with the inputs.
#pragma once

#include "run/checkpointer.hpp"
#include "run/output/output_folder.hpp"
#include "run/resume.hpp"

namespace finetune {

// What earlier processes of this run left.
struct History {
  std::optional<OutputFolder> folder;  // locked by the leader, if it exists
  std::optional<StoredCheckpoint> newest;
  int64_t started = 0;  // in Unix seconds, the same on every rank
};

// Also sets the time that chat templates tell.
History find_history(const RunConfig& config, Team& team);

// On the CPU, "auto" keeps the precision that the run has had, whatever this processor's instructions are.
Workload choose_workload(const Job& job, const History& history, const DeviceInfo& device);

struct RunPlan {
  Placement placement;
  Plan plan;
  int64_t device_budget = 0;
};

// Prints the plan, and throws DoesNotFit. Fetches the weights only once the run fits, and may then give `job` a head of
// its own, or tokens to train.
RunPlan plan_run(Job& job, const Corpus& corpus, const Workload& workload, const History& history, Team& team);

// What the weights are loaded from.
struct Origin {
  InitialWeights initial;
  Inputs inputs;
  std::unique_ptr<CheckpointReader> resumed;  // null for a run that starts at step 1
};

// Settles the corpus's number of steps.
Origin open_origin(Job& job, Corpus& corpus);

// Only the leader has the folder, and only the ranks that write files have the result.
struct Output {
  std::optional<OutputFolder> folder;
  std::optional<FolderContents> result;
  Checkpointer checkpointer;
};

// Checks that the disk has room, and creates the folder.
Output reserve_output(History history, Job& job, const Corpus& corpus, const Origin& origin, DType precision,
                      Team& team);

}  // namespace finetune
