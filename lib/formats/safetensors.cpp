#include "formats/safetensors.hpp"

#include <algorithm>
#include <bit>
#include <tuple>

#include "core/error.hpp"
#include "core/wording.hpp"
#include "formats/json_node.hpp"
#include "formats/model_file.hpp"

namespace finetune {
namespace {

static_assert(std::endian::native == std::endian::little, "weight files are little-endian and are read as they are");

// The format's own limit.
constexpr uint64_t kMaxHeaderBytes = 100'000'000;

struct Extent {
  int64_t begin;
  int64_t end;
  std::string name;
};

std::string read_header(const File& file) {
  const std::string where = file.path().string();
  uint64_t length = 0;
  char opening = 0;
  file.read_at(0, &length, sizeof length);
  file.read_at(sizeof length, &opening, 1);
  if (length > kMaxHeaderBytes || opening != '{') {
    fail_damaged(where, "is not a safetensors file, since it does not start with such a header");
  }
  if (std::cmp_greater(length + sizeof length, file.size())) fail_damaged(where, "is truncated inside its header");
  std::string header(length, '\0');
  file.read_at(sizeof length, header.data(), std::ssize(header));
  return header;
}

TensorLocation read_entry(const JsonNode& entry, Extent& extent) {
  TensorLocation tensor{.dtype_name = entry.at("dtype").text()};
  for (const DType dtype : {DType::f32, DType::f16, DType::bf16}) {
    if (tensor.dtype_name == safetensors_name(dtype)) tensor.dtype = dtype;
  }
  for (const JsonNode& size : entry.at("shape").items()) tensor.shape.push_back(size.count());
  const std::optional<int64_t> elements = count_elements(tensor.shape);
  if (!elements) entry.fail("has an impossibly large shape");
  const std::vector<JsonNode> offsets = entry.at("data_offsets").items();
  if (offsets.size() != 2 || offsets[0].count() > offsets[1].count()) entry.fail("has offsets that are not a range");
  extent.begin = offsets[0].count();
  extent.end = offsets[1].count();
  if (tensor.dtype && extent.end - extent.begin != *elements * size_of(*tensor.dtype)) {
    entry.fail(fmt::format("has offsets that span {} bytes, but its shape and dtype need {}", extent.end - extent.begin,
                           *elements * size_of(*tensor.dtype)));
  }
  return tensor;
}

void check_extents(std::vector<Extent> extents, int64_t data_bytes, const std::string& where) {
  std::sort(extents.begin(), extents.end(), [](const Extent& left, const Extent& right) {
    return std::tie(left.begin, left.end) < std::tie(right.begin, right.end);
  });
  int64_t end = 0;
  for (const Extent& extent : extents) {
    if (extent.begin != end) {
      fail_damaged(where, fmt::format("the offsets of {} {}", printable(extent.name),
                                      extent.begin < end ? "overlap another tensor's" : "leave a gap before it"));
    }
    end = extent.end;
  }
  if (end > data_bytes) fail_damaged(where, fmt::format("is truncated, {} short", format_bytes(end - data_bytes)));
  if (end < data_bytes) {
    fail_damaged(where, fmt::format("has {} after its last tensor", format_bytes(data_bytes - end)));
  }
}

}  // namespace

std::string_view safetensors_name(DType dtype) {
  switch (dtype) {
    case DType::f32:
      return "F32";
    case DType::f16:
      return "F16";
    case DType::bf16:
      return "BF16";
    case DType::i32:
      return "I32";
    case DType::u8:
      break;
  }
  return "U8";
}

TensorIndex index_safetensors(const fs::path& path) {
  const auto source = std::make_shared<FileBytes>(File(path, File::Mode::read));
  refuse_placeholder(source->file());
  const std::string header = read_header(source->file());
  const int64_t data_start = std::ssize(header) + 8;

  TensorIndex index;
  std::vector<Extent> extents;
  JsonNode::parse(header, path.string() + " (header)").for_each_member([&](const auto& name, const JsonNode& entry) {
    if (name == "__metadata__") return;
    index[name] = read_entry(entry, extents.emplace_back(Extent{0, 0, name}));
  });
  check_extents(extents, source->file().size() - data_start, path.string());
  for (const Extent& extent : extents) {
    index[extent.name].source = source;
    index[extent.name].offset = data_start + extent.begin;
  }
  return index;
}

std::optional<std::string> safetensors_metadata(const fs::path& path, const std::string& key) {
  const auto metadata = JsonNode::parse(read_header(File(path, File::Mode::read)), path.string()).find("__metadata__");
  const auto value = metadata ? metadata->find(key) : std::nullopt;
  return value ? std::optional(value->text()) : std::nullopt;
}

}  // namespace finetune
