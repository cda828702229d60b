// Reads parts of a model's tensors straight from its files, so the weights are never in RAM twice.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "formats/safetensors_writer.hpp"
#include "hub/model_source.hpp"

namespace finetune {

class WeightReader {
 public:
  virtual ~WeightReader() = default;

  // The file, or the index of shards, for messages.
  virtual std::string location() const = 0;
  // Every tensor, whatever its dtype.
  virtual std::vector<std::string> names() const = 0;
  virtual bool contains(const std::string& name) const = 0;
  // A dtype other than fp32, fp16 and bf16 is an InputError.
  virtual StoredTensor describe(const std::string& name) const = 0;
  // Reads `count` elements from the `first` in row-major order, converted to `dtype`.
  virtual void read(const std::string& name, int64_t first, int64_t count, void* out, DType dtype) = 0;
  // Whether several threads may call `read` at once.
  virtual bool reads_in_parallel() const = 0;
};

// Finds the model's weights, fetching them if need be, and checks the files' structure and length.
std::unique_ptr<WeightReader> open_weights(ModelSource& source);
// The same for a PEFT adapter.
std::unique_ptr<WeightReader> open_adapter_weights(ModelSource& source);

}  // namespace finetune
