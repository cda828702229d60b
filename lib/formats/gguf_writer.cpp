#include "formats/gguf_writer.hpp"

#include <algorithm>
#include <cmath>

#include "core/arithmetic.hpp"
#include "core/error.hpp"
#include "formats/tensor_index.hpp"

namespace finetune {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr uint32_t kVersion = 3;
constexpr int64_t kAlignment = 32;

template <class T>
requires std::is_scalar_v<T>
void put(std::string& out, T value) { out.append(reinterpret_cast<const char*>(&value), sizeof value); }

void put(std::string& out, std::string_view text) {
  put(out, uint64_t{text.size()});
  out += text;
}

int64_t elements_of(const GgufTensor& tensor) { return count_elements(tensor.shape).value(); }

std::string encode_header(const GgufMetadata& metadata, const std::vector<GgufTensor>& tensors) {
  std::string header = "GGUF";
  put(header, kVersion);
  put(header, std::ssize(tensors));
  put(header, metadata.entries());
  header += metadata.encoded();
  int64_t offset = 0;
  for (const GgufTensor& tensor : tensors) {
    expect(tensor.shape.back() % block_size(tensor.type) == 0, "a row holds whole blocks");
    put(header, tensor.name);
    put(header, narrow<uint32_t>(tensor.shape.size()));
    std::for_each(tensor.shape.rbegin(), tensor.shape.rend(), [&](int64_t extent) { put(header, extent); });
    put(header, tensor.type);
    put(header, offset);
    offset += padded_bytes(tensor);
  }
  header.resize(static_cast<size_t>(round_up(std::ssize(header), kAlignment)));
  return header;
}

float largest_magnitude(std::span<const float> values) {
  float largest = 0;
  for (const float value : values) largest = std::max(largest, std::abs(value));
  return largest;
}

}  // namespace

void GgufMetadata::begin(std::string_view key, Kind kind) {
  ++entries_;
  put(encoded_, key);
  put(encoded_, kind);
}

void GgufMetadata::add_text(std::string_view key, std::string_view text) {
  begin(key, Kind::text);
  put(encoded_, text);
}

void GgufMetadata::add_count(std::string_view key, int64_t count) {
  begin(key, Kind::u32);
  put(encoded_, narrow<uint32_t>(count));
}

void GgufMetadata::add_number(std::string_view key, double number) {
  begin(key, Kind::f32);
  put(encoded_, static_cast<float>(number));
}

void GgufMetadata::add_flag(std::string_view key, bool flag) {
  begin(key, Kind::flag);
  put(encoded_, flag);
}

template <class T>
void GgufMetadata::add_items(std::string_view key, Kind kind, std::span<const T> items) {
  begin(key, Kind::list);
  put(encoded_, kind);
  put(encoded_, std::ssize(items));
  for (const T& item : items) put(encoded_, item);
}

void GgufMetadata::add_list(std::string_view key, std::span<const std::string> texts) {
  add_items(key, Kind::text, texts);
}

void GgufMetadata::add_list(std::string_view key, std::span<const float> numbers) {
  add_items(key, Kind::f32, numbers);
}

void GgufMetadata::add_list(std::string_view key, std::span<const int32_t> integers) {
  add_items(key, Kind::i32, integers);
}

int64_t padded_bytes(const GgufTensor& tensor) {
  return round_up(stored_bytes(tensor.type, elements_of(tensor)), kAlignment);
}

int64_t gguf_file_bytes(const GgufMetadata& metadata, const std::vector<GgufTensor>& tensors) {
  int64_t bytes = std::ssize(encode_header(metadata, tensors));
  for (const GgufTensor& tensor : tensors) bytes += padded_bytes(tensor);
  return bytes;
}

GgufWriter::GgufWriter(const fs::path& path, const GgufMetadata& metadata, std::vector<GgufTensor> tensors)
    : file_(path, File::Mode::truncate), tensors_(std::move(tensors)) {
  file_.append(encode_header(metadata, tensors_));
}

void GgufWriter::append(std::span<const float> values) {
  const GgufTensor& tensor = tensors_.at(current_);
  written_ += std::ssize(values);
  expect(written_ <= elements_of(tensor) && written_ % tensor.shape.back() == 0, "whole rows of one tensor arrive");
  if (const float largest = largest_magnitude(values); !can_hold(tensor.type, largest)) {
    throw RunError("{} holds a weight of magnitude {:g}, which its type cannot represent; export with --dtype f32",
                   tensor.name, largest);
  }
  file_.append(encode_values(tensor.type, values));
  if (written_ < elements_of(tensor)) return;
  pad();
  ++current_;
  written_ = 0;
}

void GgufWriter::pad() {
  const int64_t size = file_.size();
  file_.append(std::string(static_cast<size_t>(round_up(size, kAlignment) - size), '\0'));
}

void GgufWriter::finish() {
  expect(current_ == tensors_.size(), "every tensor is written");
  file_.sync();
}

}  // namespace finetune
