// Writes a safetensors file piece by piece, in any order.
#pragma once

#include <map>
#include <string>

#include "core/dtype.hpp"
#include "formats/checksums.hpp"

namespace finetune {

struct StoredTensor {
  DType dtype = DType::f32;
  std::vector<int64_t> shape;
};

class SafetensorsWriter {
 public:
  // Writes the header, with `metadata` beside that which transformers expects.
  SafetensorsWriter(const fs::path& path, const std::map<std::string, StoredTensor>& tensors,
                    const std::map<std::string, std::string>& metadata = {});

  // Stores `count` elements from the `first` in row-major order, converting them from `dtype`. A finite value that
  // the stored dtype cannot hold is a RunError.
  void write(const std::string& name, int64_t first, int64_t count, const void* data, DType dtype);
  // Checks that every element was written, and returns the file's checksum once it is on the disk.
  Checksum finish();

 private:
  struct Slot {
    DType dtype;
    int64_t offset;
    int64_t elements;
    int64_t written;
  };

  void put(int64_t offset, const void* data, int64_t bytes);

  File file_;
  std::map<int64_t, Checksum> pieces_;  // by offset
  std::map<std::string, Slot> slots_;
};

}  // namespace finetune
