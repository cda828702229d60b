// Writes a safetensors file piece by piece, in any order.
#pragma once

#include <functional>
#include <map>
#include <string>

#include "core/dtype.hpp"
#include "formats/checksums.hpp"

namespace finetune {

struct StoredTensor {
  DType dtype = DType::f32;
  std::vector<int64_t> shape;
};

// The processes that write a file together, each its own elements. They make the same calls, apart from `write`.
struct CoWriters {
  bool leads = true;  // and so creates the file
  // Gives every process's value, once all have called it.
  std::function<std::vector<int64_t>(int64_t)> all_gather = [](int64_t value) { return std::vector{value}; };
};

class SafetensorsWriter {
 public:
  // Writes the header, with `metadata` beside that which transformers expects.
  SafetensorsWriter(const fs::path& path, const std::map<std::string, StoredTensor>& tensors,
                    const std::map<std::string, std::string>& metadata = {}, CoWriters writers = {});

  // Stores `count` elements from the `first` in row-major order, converting them from `dtype`. A finite value that
  // the stored dtype cannot hold is a RunError.
  void write(const std::string& name, int64_t first, int64_t count, const void* data, DType dtype);
  // Returns once this process's elements are on the disk.
  void sync() { file_.sync(); }
  // Checks that every element was written, and returns the file's checksum once it is on the disk.
  Checksum finish();

 private:
  struct Slot {
    DType dtype;
    int64_t offset;
    int64_t elements;
  };

  void put(int64_t offset, const void* data, int64_t bytes);

  CoWriters writers_;
  File file_;
  int64_t file_bytes_ = 0;
  // A CRC-32 is linear, so the file's is the exclusive or of its pieces', each moved to its place.
  Checksum written_;
  std::map<std::string, Slot> slots_;
};

}  // namespace finetune
