// How the ranks' weights and state reach a file. Those that share a host each write their own elements, straight from
// where they are. Otherwise the leader gathers them.
#pragma once

#include "devices/team.hpp"
#include "formats/safetensors_writer.hpp"
#include "train/trainer.hpp"

namespace finetune {

inline bool writes_files(const Team& team) { return team.leads() || team.shares_a_host(); }

// For a rank that writes files.
CoWriters co_writers(Team& team);

// Only ranks that write files are asked to do these.
struct TensorOutput {
  std::function<void(GroupId group, Field field, int64_t first, Tensor values)> write;
  std::function<void()> sync;
};

// A collective. Any rank's failure to write is thrown on the leader, which owns the draft and the report.
void save_fields(Trainer& trainer, Team& team, std::span<const Field> fields, const TensorOutput& output,
                 const std::function<void(int64_t percent)>& show_progress);

}  // namespace finetune
