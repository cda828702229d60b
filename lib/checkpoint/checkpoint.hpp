// One checkpoint: a Hugging Face or PEFT folder of the master weights, with what else a run needs to go on.
#pragma once

#include "checkpoint/checkpoint_record.hpp"
#include "checkpoint/optimizer_file.hpp"
#include "model/weights/export.hpp"
#include "model/weights/initial_weights.hpp"

namespace finetune {

// It appears when `finish` returns, and not at all if it is destroyed before.
class CheckpointWriter {
 public:
  CheckpointWriter(const fs::path& folder, const Architecture& model, OptimizerKind optimizer,
                   const FolderContents& contents, const CoWriters& writers);

  // `values`, on the host, are a group's elements of `field` from the `first`.
  void write(GroupId group, Field field, int64_t first, Tensor values);
  // Returns once this process's elements are on the disk.
  void sync();
  // Returns once everyone's are.
  void end_tensors();
  // For the leader alone.
  void finish(const CheckpointRecord& record, std::span<const StepMetrics> steps);

 private:
  fs::path folder_;
  ModelExport weights_;
  OptimizerWriter optimizer_;
  Checksums checksums_;
};

// A checkpoint whose every file is whole. One that is not is Damaged.
class CheckpointReader {
 public:
  // An adapter's frozen weights come from `base`, or from `seed` if that is null.
  CheckpointReader(const fs::path& folder, const Architecture& model, OptimizerKind optimizer, ModelSource* base,
                   uint64_t seed);
  CheckpointReader(const CheckpointReader&) = delete;

  const fs::path& folder() const { return folder_; }
  const CheckpointRecord& record() const { return record_; }
  const std::vector<StepMetrics>& steps() const { return steps_; }
  InitialWeights& weights() { return *weights_; }
  const OptimizerReader& optimizer() const { return *optimizer_; }

 private:
  fs::path folder_;
  CheckpointRecord record_;
  std::vector<StepMetrics> steps_;
  ModelSource source_;
  Architecture saved_model_;
  std::optional<Adapter> adapter_;
  std::optional<InitialWeights> weights_;
  std::optional<OptimizerReader> optimizer_;
};

}  // namespace finetune
