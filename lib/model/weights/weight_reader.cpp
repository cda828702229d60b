#include "model/weights/weight_reader.hpp"

#include <algorithm>

#include "core/arithmetic.hpp"
#include "core/error.hpp"
#include "formats/checksums.hpp"
#include "formats/json_node.hpp"
#include "formats/model_file.hpp"
#include "formats/pytorch_file.hpp"
#include "formats/safetensors.hpp"
#include "formats/strided_copy.hpp"

namespace finetune {
namespace {

constexpr int64_t kChunkElements = 256 * kKiB;

using IndexFile = TensorIndex (*)(const fs::path&);

class IndexedWeights : public WeightReader {
 public:
  IndexedWeights(std::string location, TensorIndex index) : location_(std::move(location)), index_(std::move(index)) {}

  std::string location() const override { return location_; }

  std::vector<std::string> names() const override {
    std::vector<std::string> all;
    all.reserve(index_.size());
    for (const auto& [name, tensor] : index_) all.push_back(name);
    return all;
  }

  bool contains(const std::string& name) const override { return index_.contains(name); }

  StoredTensor describe(const std::string& name) const override {
    const TensorLocation& tensor = readable(name);
    return {*tensor.dtype, tensor.shape};
  }

  void read(const std::string& name, int64_t first, int64_t count, void* out, DType dtype) override {
    const TensorLocation& tensor = readable(name);
    const int64_t elements = count_elements(tensor.shape).value();
    expect(first >= 0 && count >= 0 && count <= elements - first, "a read lies within its tensor");
    if (count == 0) return;
    if (gathered_tensor_ != nullptr && &tensor != gathered_tensor_) forget_gathered();
    if (tensor.strides.empty()) return read_in_order(tensor, first, count, static_cast<std::byte*>(out), dtype);

    if (gathered_tensor_ == nullptr) gathered_ = read_strided(tensor);
    gathered_tensor_ = &tensor;
    convert(out, dtype, gathered_.data() + first * size_of(*tensor.dtype), *tensor.dtype, count);
    if (first + count == elements) forget_gathered();
  }

  bool reads_in_parallel() const override {
    return std::ranges::all_of(index_, [](const auto& entry) {
      return entry.second.strides.empty() && entry.second.source->reads_in_parallel();
    });
  }

 private:
  const TensorLocation& readable(const std::string& name) const {
    const auto found = index_.find(name);
    if (found == index_.end()) {
      throw InputError("{}: has no tensor {}; check that the weights belong with config.json", location_, name);
    }
    if (!found->second.dtype) {
      throw InputError(
          "{}: {} is stored as {}, and only fp32, fp16 and bf16 are read; use the model's original weights", location_,
          name, printable(found->second.dtype_name));
    }
    return found->second;
  }

  static void read_in_order(const TensorLocation& tensor, int64_t first, int64_t count, std::byte* out, DType dtype) {
    const int64_t width = size_of(*tensor.dtype);
    const int64_t start = tensor.offset + first * width;
    if (dtype == *tensor.dtype) return tensor.source->read_at(start, out, count * width);
    std::vector<std::byte> chunk(static_cast<size_t>(std::min(count, kChunkElements) * width));
    for (int64_t done = 0; done < count; done += kChunkElements) {
      const int64_t elements = std::min(kChunkElements, count - done);
      tensor.source->read_at(start + done * width, chunk.data(), elements * width);
      convert(out + done * size_of(dtype), dtype, chunk.data(), *tensor.dtype, elements);
    }
  }

  void forget_gathered() {
    gathered_tensor_ = nullptr;
    gathered_ = std::vector<std::byte>();
  }

  std::string location_;
  TensorIndex index_;
  // A strided tensor is kept while it is read piece by piece, since each piece may touch all of its storage.
  const TensorLocation* gathered_tensor_ = nullptr;
  std::vector<std::byte> gathered_;
};

TensorIndex index_shards(ModelSource& source, const fs::path& listing, IndexFile index_file) {
  std::map<std::string, TensorIndex> shards;
  TensorIndex index;
  JsonNode::read(listing).at("weight_map").for_each_member([&](const std::string& name, const JsonNode& value) {
    const std::string& file = value.text();
    if (!shards.contains(file)) shards[file] = index_file(source.require(file));
    const auto found = shards[file].find(name);
    if (found == shards[file].end()) {
      throw InputError("{}: puts {} in {}, which does not hold it; take the index and the shards from one version",
                       listing.string(), printable(name), printable(file));
    }
    index.insert(*found);
  });
  // transformers loads all that a shard holds, listed or not.
  for (const auto& [file, shard] : shards) index.insert(shard.begin(), shard.end());
  return index;
}

}  // namespace

std::unique_ptr<WeightReader> open_weights(ModelSource& source) {
  // In transformers' order of preference.
  const std::optional<fs::path> path = source.find_first(
      {"model.safetensors", "model.safetensors.index.json", "pytorch_model.bin", "pytorch_model.bin.index.json"});
  if (!path) source.fail_missing("weights (model.safetensors or pytorch_model.bin, whole or in shards)");
  verify_if_listed(*path);
  const IndexFile index_file =
      path->filename().string().starts_with("pytorch") ? index_pytorch_file : index_safetensors;
  const bool sharded = path->extension() == ".json";
  return std::make_unique<IndexedWeights>(*path, sharded ? index_shards(source, *path, index_file) : index_file(*path));
}

std::unique_ptr<WeightReader> open_adapter_weights(ModelSource& source) {
  const std::optional<fs::path> path = source.find_first({"adapter_model.safetensors", "adapter_model.bin"});
  if (!path) source.fail_missing("adapter weights (adapter_model.safetensors or adapter_model.bin)");
  verify_if_listed(*path);
  const IndexFile index_file = path->extension() == ".bin" ? index_pytorch_file : index_safetensors;
  return std::make_unique<IndexedWeights>(*path, index_file(*path));
}

}  // namespace finetune
