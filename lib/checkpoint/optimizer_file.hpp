// optimizer.safetensors. The state is stored by tensor and with no padding, so it does not depend on how parameters
// are grouped or sharded.
#pragma once

#include "formats/safetensors_writer.hpp"
#include "formats/tensor_index.hpp"
#include "train/group_state.hpp"

namespace finetune {

constexpr const char* kOptimizerFile = "optimizer.safetensors";

std::map<std::string, StoredTensor> optimizer_tensors(const Architecture& model, OptimizerKind optimizer);

class OptimizerWriter {
 public:
  OptimizerWriter(const fs::path& folder, const Architecture& model, OptimizerKind optimizer, const CoWriters& writers)
      : model_(model), writer_(folder / kOptimizerFile, optimizer_tensors(model, optimizer), {}, writers) {}

  // `values`, on the host, are a group's elements of `field` from the `first`.
  void write(GroupId group, Field field, int64_t first, Tensor values);
  void sync() { writer_.sync(); }
  Checksum finish() { return writer_.finish(); }

 private:
  const Architecture& model_;
  SafetensorsWriter writer_;
};

class OptimizerReader {
 public:
  // Checks that the file has every tensor, in its dtype and shape.
  OptimizerReader(const fs::path& folder, const Architecture& model, OptimizerKind optimizer);

  // The reverse of `write`. Padding is left as it is.
  void read(GroupId group, Field field, int64_t first, Tensor values) const;

 private:
  const Architecture& model_;
  TensorIndex index_;
};

}  // namespace finetune
