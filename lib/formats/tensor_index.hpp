// Where each tensor lies in a weight file. Every format is reduced to this, and one reader does the rest.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/dtype.hpp"
#include "core/file.hpp"

namespace finetune {

// A file, or a member of an archive.
class ByteSource {
 public:
  virtual ~ByteSource() = default;
  virtual void read_at(int64_t offset, void* out, int64_t bytes) = 0;
  virtual bool reads_in_parallel() const { return false; }
};

class FileBytes : public ByteSource {
 public:
  explicit FileBytes(File file) : file_(std::move(file)) {}
  void read_at(int64_t offset, void* out, int64_t bytes) override { file_.read_at(offset, out, bytes); }
  bool reads_in_parallel() const override { return true; }
  const File& file() const { return file_; }

 private:
  File file_;
};

// The format's reader has checked that every element lies within `source`.
struct TensorLocation {
  std::shared_ptr<ByteSource> source;
  int64_t offset = 0;          // in bytes, of the first element
  std::optional<DType> dtype;  // nothing unless fp32, fp16 or bf16
  std::string dtype_name;      // as the file spells it
  std::vector<int64_t> shape;
  std::vector<int64_t> strides;  // in elements; empty for row-major order
};

using TensorIndex = std::map<std::string, TensorLocation>;

// The product of `shape`. Nothing if a size is negative, or if the tensor is too large to count its bytes safely.
std::optional<int64_t> count_elements(const std::vector<int64_t>& shape);

}  // namespace finetune
