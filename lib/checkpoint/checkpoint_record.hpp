// checkpoint.json: everything in a checkpoint but the tensors and the metrics. docs/checkpoints.md gives the format.
#pragma once

#include "checkpoint/inputs.hpp"
#include "checkpoint/output_names.hpp"
#include "report/run_record.hpp"
#include "train/layout.hpp"

namespace finetune {

// Every later release must read each earlier format. Raise this when an older release could no longer read ours.
constexpr int64_t kCheckpointFormat = 1;

// In the year 2242. A later time would overflow the system's clock.
constexpr int64_t kLatestStart = int64_t{1} << 33;

// The batches, the learning rate and the random numbers follow from the step.
struct LoopState {
  int64_t step = 0;
  int64_t updates = 0;  // steps that had a target
  double loss_scale = 1;
  int64_t steps_at_scale = 0;
};

// What a layout was chosen for.
struct Placement {
  DeviceKind device = DeviceKind::cpu;
  int64_t ranks = 1;
  DType precision = DType::f32;

  bool operator==(const Placement&) const = default;
};

struct CheckpointRecord {
  LoopState loop;
  int64_t total_steps = 0;
  int64_t started = 0;  // in Unix seconds: the time that the chat template tells
  Placement placement;
  Layout layout;
  double save_seconds = 0;
  Evaluation initial;
  std::vector<Sample> samples;
  RunIdentity identity;
  std::vector<ShownAnswers> recent_answers = {};
};

std::string record_text(const CheckpointRecord& record);
// Quick: reads and verifies only the record.
CheckpointRecord read_record(const fs::path& checkpoint);

}  // namespace finetune
