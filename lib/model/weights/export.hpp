// The one writer of Hugging Face model folders and PEFT adapter folders: a run's result, its checkpoints and exports.
#pragma once

#include <functional>
#include <optional>
#include <span>

#include "core/staged_folder.hpp"
#include "core/tensor.hpp"
#include "formats/safetensors_writer.hpp"
#include "model/architecture.hpp"
#include "model/weights/model_files.hpp"
#include "model/weights/model_weights.hpp"

namespace finetune {

// By the tensor's name.
using StoredDType = std::function<DType(const std::string&)>;

const char* weights_file_of(const Architecture& model);

struct FolderContents {
  // Of an adapter's folder if `model` has adapters. Reads the config and the tokenizer's files now, so nothing that
  // happens to `origin`'s files later can lose the run. `base_weights` is null for random ones.
  FolderContents(const Architecture& model, ChosenModel& origin, const std::shared_ptr<ModelWeights>& base_weights,
                 const StoredDType& dtype_of, const TextFormat& format);

  // What the file holds: `tensors` as it spells them, and those that are carried over from `base`.
  std::map<std::string, StoredTensor> stored_tensors() const;
  const std::string& spelling(const std::string& name) const;
  // Of the small files and the carried tensors, which a checkpoint has too.
  int64_t untrained_bytes() const;
  int64_t bytes() const;

  std::string weights_file;
  std::map<std::string, StoredTensor> tensors;
  // Null unless it has tensors to carry. Their names and the text model's stay as it has them, for older programs.
  std::shared_ptr<ModelWeights> base;
  std::map<std::string, std::string> spellings;
  std::map<std::string, std::string> metadata;
  SmallFiles small_files;
  // The dtype, if any, that the matrices were rounded to for evaluation. Those stored in it are rounded to nearest,
  // which gives the very same weights. Everything else is rounded stochastically.
  std::optional<DType> evaluated_in;
};

class FolderWriter {
 public:
  // The leader writes the small files and the carried tensors into `folder`, which exists. `contents` must outlive
  // this.
  FolderWriter(const fs::path& folder, const FolderContents& contents, const CoWriters& writers = {});

  // A tensor's elements from the `first`. The file is the same whatever the pieces and their order.
  void write(const std::string& name, int64_t first, std::span<const float> values);
  void sync() { weights_.sync(); }
  // Returns once every file is on the disk.
  Checksums finish();

 private:
  void carry(const std::string& name);

  const FolderContents& contents_;
  SafetensorsWriter weights_;
  Checksums checksums_;
};

// Takes a run's weights by group into a draft of `folder`, which the leader removes again unless it has been moved.
class ModelExport {
 public:
  ModelExport(const fs::path& folder, const Architecture& model, const FolderContents& contents,
              const CoWriters& writers)
      : model_(model),
        draft_(StagedFolder::draft_of(folder)),
        staged_(writers.leads ? std::make_unique<StagedFolder>(folder) : nullptr),
        writer_(draft_, contents, writers) {}

  // Elements of a trained group from the `first`, on the host. Padding is dropped.
  void write(GroupId group, int64_t first, Tensor values);
  void sync() { writer_.sync(); }
  // Returns once they are on the disk.
  Checksums end_files() { return writer_.finish(); }
  // Where more files may be put.
  const fs::path& draft() const { return draft_; }

 private:
  const Architecture& model_;
  fs::path draft_;
  std::unique_ptr<StagedFolder> staged_;
  FolderWriter writer_;
  std::vector<float> widened_;
};

}  // namespace finetune
