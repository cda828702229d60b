// The other names that files have for a model's tensors.
#pragma once

#include "model/spec.hpp"
#include "model/weights/weight_reader.hpp"

namespace finetune {

// Each way that a file may spell `name`, from the likeliest.
std::vector<std::string> spellings_of(const ModelSpec& spec, const std::string& name);

// Whether a stored tensor, or an adapted module, lies outside the text model.
bool is_carried(const ModelSpec& spec, const std::string& name);

// Some of the tensors of `files`, under names of our own.
class RespelledWeights : public WeightReader {
 public:
  explicit RespelledWeights(std::unique_ptr<WeightReader> files) : files_(std::move(files)) {}

  void add(const std::string& name, const std::string& spelling) { spellings_[name] = spelling; }
  const std::string& spelling(const std::string& name) const { return spellings_.at(name); }
  WeightReader& files() const { return *files_; }

  std::string location() const override { return files_->location(); }
  std::vector<std::string> names() const override;
  bool contains(const std::string& name) const override { return spellings_.contains(name); }
  StoredTensor describe(const std::string& name) const override { return files_->describe(spelling(name)); }
  void read(const std::string& name, int64_t first, int64_t count, void* out, DType dtype) override {
    files_->read(spelling(name), first, count, out, dtype);
  }
  bool reads_in_parallel() const override { return files_->reads_in_parallel(); }

 private:
  std::unique_ptr<WeightReader> files_;
  std::map<std::string, std::string> spellings_;
};

}  // namespace finetune
