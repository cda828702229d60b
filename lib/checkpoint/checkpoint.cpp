#include "checkpoint/checkpoint.hpp"

#include "checkpoint/metrics_file.hpp"
#include "checkpoint/own_files.hpp"

namespace finetune {

CheckpointWriter::CheckpointWriter(const fs::path& folder, const Architecture& model, OptimizerKind optimizer,
                                   const FolderContents& contents, const CoWriters& writers)
    : folder_(folder),
      weights_(folder, model, contents, writers),
      optimizer_(weights_.draft(), model, optimizer, writers) {}

void CheckpointWriter::write(GroupId group, Field field, int64_t first, Tensor values) {
  if (field == Field::master) return weights_.write(group, first, values);
  optimizer_.write(group, field, first, values);
}

void CheckpointWriter::sync() {
  weights_.sync();
  optimizer_.sync();
}

void CheckpointWriter::end_tensors() {
  checksums_ = weights_.end_files();
  checksums_[kOptimizerFile] = optimizer_.finish();
}

void CheckpointWriter::finish(const CheckpointRecord& record, std::span<const StepMetrics> steps) {
  for (const auto& [name, text] : {std::pair(kRecordFile, record_text(record)), {kMetricsFile, metrics_lines(steps)}}) {
    write_file_atomically(weights_.draft() / name, text);
    checksums_[name] = checksum_of(text);
  }
  write_checksums(weights_.draft(), checksums_);
  install(weights_.draft(), folder_, kChecksumsFile);
}

CheckpointReader::CheckpointReader(const fs::path& folder, const Architecture& model, OptimizerKind optimizer,
                                   ModelSource* base, uint64_t seed)
    : folder_(folder), record_(read_record(folder)), source_(folder), saved_model_(model) {
  const Checksums checksums = read_checksums(folder);
  const std::string weights_file = weights_file_of(model);
  for (const std::string& name : {std::string(kMetricsFile), std::string(kOptimizerFile), weights_file}) {
    listed_checksum(checksums, folder, name);
  }
  for (const auto& [name, checksum] : checksums) {
    // Opening the weights verifies them.
    if (name != weights_file || !is_taken(folder / name)) verify_file(folder / name, checksum);
  }
  steps_ = parse_metrics(read_file(folder / kMetricsFile), folder / kMetricsFile);
  if (std::ssize(steps_) != record_.loop.step) {
    throw InputError("{}: does not hold {} steps", (folder / kMetricsFile).string(), record_.loop.step);
  }
  if (model.has_adapters()) {
    adapter_.emplace(folder);
    if (adapter_->lora.modules != model.lora.modules || adapter_->lora.rank != model.lora.rank ||
        adapter_->lora.tokens != model.lora.tokens) {
      throw InputError("{}: holds other adapters than this run trains; restore the original lora.init",
                       folder.string());
    }
  }
  // A checkpoint of every weight has the rows of new tokens too.
  if (!adapter_) {
    saved_model_.spec.new_tokens.clear();
    saved_model_.spec.new_rows = 0;
  }
  weights_.emplace(saved_model_, adapter_ ? base : &source_, adapter_ ? &*adapter_ : nullptr, seed);
  optimizer_.emplace(folder, model, optimizer);
}

}  // namespace finetune
