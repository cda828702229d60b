// Writes a GGUF file of version 3, the container that llama.cpp reads: metadata, then tensors a few rows at a time.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "core/file.hpp"
#include "formats/gguf_types.hpp"

namespace finetune {

struct GgufTensor {
  std::string name;
  std::vector<int64_t> shape;  // the outermost dimension first, as in PyTorch
  GgufType type = GgufType::f32;
};

class GgufMetadata {
 public:
  void add_text(std::string_view key, std::string_view text);
  void add_count(std::string_view key, int64_t count);
  void add_number(std::string_view key, double number);
  void add_flag(std::string_view key, bool flag);
  void add_list(std::string_view key, std::span<const std::string> texts);
  void add_list(std::string_view key, std::span<const float> numbers);
  void add_list(std::string_view key, std::span<const int32_t> integers);

  int64_t entries() const { return entries_; }
  const std::string& encoded() const { return encoded_; }

 private:
  enum class Kind : uint32_t { u32 = 4, i32 = 5, f32 = 6, flag = 7, text = 8, list = 9 };

  void begin(std::string_view key, Kind kind);
  template <class T>
  void add_items(std::string_view key, Kind kind, std::span<const T> items);

  int64_t entries_ = 0;
  std::string encoded_;
};

int64_t padded_bytes(const GgufTensor& tensor);
int64_t gguf_file_bytes(const GgufMetadata& metadata, const std::vector<GgufTensor>& tensors);

class GgufWriter {
 public:
  GgufWriter(const fs::path& path, const GgufMetadata& metadata, std::vector<GgufTensor> tensors);

  // Whole rows of finite values, tensor after tensor. A value that the tensor's type cannot hold is a RunError.
  void append(std::span<const float> values);
  // Checks that every tensor was written, and returns once the file is on the disk.
  void finish();

 private:
  void pad();

  File file_;
  std::vector<GgufTensor> tensors_;
  size_t current_ = 0;
  int64_t written_ = 0;  // elements of the current tensor
};

}  // namespace finetune
