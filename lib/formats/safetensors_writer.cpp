#include "formats/safetensors_writer.hpp"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "core/arithmetic.hpp"
#include "core/error.hpp"
#include "formats/safetensors.hpp"

namespace finetune {
namespace {

constexpr int64_t kNarrowedAtOnce = 256 * kKiB;

// The first finite value among `original` that became infinite in the 16-bit `narrowed`.
std::optional<float> find_overflow(const uint16_t* narrowed, DType narrow_dtype, const std::byte* original, DType dtype,
                                   int64_t count) {
  const uint16_t infinity = narrow_dtype == DType::f16 ? float_to_f16(INFINITY) : float_to_bf16(INFINITY);
  for (int64_t index = 0; index < count; ++index) {
    if ((narrowed[index] & 0x7fff) != infinity) continue;
    float value = 0;
    convert(&value, DType::f32, original + index * size_of(dtype), dtype, 1);
    if (std::isfinite(value)) return value;
  }
  return std::nullopt;
}

File open_together(const fs::path& path, const CoWriters& writers) {
  if (!writers.leads) writers.all_gather(0);
  File file(path, writers.leads ? File::Mode::truncate : File::Mode::update);
  if (writers.leads) writers.all_gather(0);
  // A leader that fails removes the folder, which must not happen while another opens the file.
  writers.all_gather(0);
  return file;
}

}  // namespace

SafetensorsWriter::SafetensorsWriter(const fs::path& path, const std::map<std::string, StoredTensor>& tensors,
                                     const std::map<std::string, std::string>& metadata, CoWriters writers)
    : writers_(std::move(writers)), file_(open_together(path, writers_)) {
  nlohmann::json entries = {{"__metadata__", {{"format", "pt"}}}};
  for (const auto& [key, text] : metadata) entries["__metadata__"][key] = text;
  int64_t end = 0;
  // Wider elements go first, so that every tensor is aligned for readers that map the file.
  for (const int64_t width : {4, 2, 1}) {
    for (const auto& [name, tensor] : tensors) {
      if (size_of(tensor.dtype) != width) continue;
      const std::optional<int64_t> elements = count_elements(tensor.shape);
      expect(elements.has_value(), "a tensor to write has a valid shape");
      const int64_t begin = std::exchange(end, end + *elements * width);
      slots_[name] = {tensor.dtype, begin, *elements};
      entries[name] = {{"dtype", std::string(safetensors_name(tensor.dtype))},
                       {"shape", tensor.shape},
                       {"data_offsets", {begin, end}}};
    }
  }
  std::string header = entries.dump();
  const int64_t length = round_up(std::ssize(header), 8);
  header.resize(static_cast<size_t>(length), ' ');
  for (auto& [name, slot] : slots_) slot.offset += length + 8;
  file_bytes_ = end + length + 8;
  if (!writers_.leads) return;
  put(0, &length, sizeof length);
  put(sizeof length, header.data(), length);
}

void SafetensorsWriter::write(const std::string& name, int64_t first, int64_t count, const void* data, DType dtype) {
  const auto found = slots_.find(name);
  expect(found != slots_.end(), "a tensor that is written is in the header");
  const Slot& slot = found->second;
  expect(first >= 0 && count >= 0 && count <= slot.elements - first, "a write lies within its tensor");
  const int64_t width = size_of(slot.dtype);
  if (dtype == slot.dtype) {
    put(slot.offset + first * width, data, count * width);
  } else {
    std::vector<std::byte> chunk(static_cast<size_t>(std::min(count, kNarrowedAtOnce) * width));
    for (int64_t done = 0; done < count; done += kNarrowedAtOnce) {
      const int64_t elements = std::min(kNarrowedAtOnce, count - done);
      const std::byte* original = static_cast<const std::byte*>(data) + done * size_of(dtype);
      convert(chunk.data(), slot.dtype, original, dtype, elements);
      const auto* narrowed = reinterpret_cast<const uint16_t*>(chunk.data());
      if (const auto value =
              width == 2 ? find_overflow(narrowed, slot.dtype, original, dtype, elements) : std::nullopt) {
        throw RunError("{}: {} holds {:g}, which {} cannot represent; save the model in a wider dtype",
                       file_.path().string(), name, *value, name_of(slot.dtype));
      }
      put(slot.offset + (first + done) * width, chunk.data(), elements * width);
    }
  }
}

void SafetensorsWriter::put(int64_t offset, const void* data, int64_t bytes) {
  file_.write_at(offset, data, bytes);
  Checksum piece;
  piece.add(data, bytes);
  piece.append({.bytes = file_bytes_ - offset - bytes});
  written_.crc32 ^= piece.crc32;
  written_.bytes += bytes;
}

Checksum SafetensorsWriter::finish() {
  sync();
  Checksum whole;
  for (const int64_t bytes : writers_.all_gather(written_.bytes)) whole.bytes += bytes;
  for (const int64_t crc32 : writers_.all_gather(written_.crc32)) whole.crc32 ^= static_cast<uint32_t>(crc32);
  expect(whole.bytes == file_bytes_, "every element is written once");
  return whole;
}

}  // namespace finetune
