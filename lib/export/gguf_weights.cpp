#include "export/gguf_weights.hpp"

#include <algorithm>

#include "core/arithmetic.hpp"
#include "core/error.hpp"
#include "core/rounding.hpp"
#include "formats/tensor_index.hpp"

namespace finetune {
namespace {

// Turns each run of `rows` x `cols` cells, of `cell` values each, into `cols` x `rows`.
std::vector<float> transpose_cells(std::span<const float> values, int64_t rows, int64_t cols, int64_t cell) {
  std::vector<float> result(values.size());
  for (int64_t start = 0; start < std::ssize(values); start += rows * cols * cell) {
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t col = 0; col < cols; ++col) {
        std::copy_n(&values[start + (row * cols + col) * cell], cell, &result[start + (col * rows + row) * cell]);
      }
    }
  }
  return result;
}

// How many of the model's rows are rearranged at once. A vector's rows are its elements.
int64_t rows_together(const GgufSource& source, const ModelSpec& spec) {
  const std::vector<int64_t>& shape = source.tensor.shape;
  if (shape.size() == 1 || source.rewrite) return shape[0];
  if (source.rearrangement == Rearrangement::transposed) return shape[1];
  return source.rearrangement == Rearrangement::heads_interleaved ? spec.layers.front().attention.head_size : 1;
}

bool is_rearranged(const GgufSource& source) { return source.rewrite || source.rearrangement != Rearrangement::none; }

// From the model's layout to the file's, for a multiple of `rows_together`.
void rearrange(std::span<float> values, const GgufSource& source, const ModelSpec& spec) {
  const std::vector<int64_t>& shape = source.tensor.shape;
  if (source.rewrite) {
    source.rewrite(values);
  } else if (source.rearrangement == Rearrangement::transposed) {
    std::ranges::copy(transpose_cells(values, shape[1], shape[0], 1), values.begin());
  } else if (source.rearrangement == Rearrangement::heads_interleaved) {
    const int64_t head_size = spec.layers.front().attention.head_size;
    std::ranges::copy(transpose_cells(values, 2, head_size / 2, shape.size() == 1 ? 1 : shape[1]), values.begin());
  }
}

class GgufWeights final : public WeightReader {
 public:
  GgufWeights(const WrittenGguf& gguf, ChosenModel& chosen) : file_(gguf.path, File::Mode::read), original_(chosen) {
    // The tensors end the file.
    int64_t offset = file_.size();
    std::for_each(gguf.sources.rbegin(), gguf.sources.rend(), [&](const GgufSource& source) {
      offset -= padded_bytes(source.tensor);
      if (!source.name.empty()) tensors_.emplace(source.name, Placed{source, offset});
    });
  }

  const ModelSpec& spec() const { return original_.model().spec; }

  std::string location() const override { return file_.path(); }
  bool contains(const std::string& name) const override { return original_.model().shapes.contains(name); }
  bool reads_in_parallel() const override { return false; }

  std::vector<std::string> names() const override {
    std::vector<std::string> all;
    for (const auto& entry : original_.model().shapes) all.push_back(entry.first);
    return all;
  }

  // A quantised model is given no more bits than the original has, so it fits wherever that does. fp16's rounding is
  // far below that of any quantised type.
  StoredTensor describe(const std::string& name) const override {
    const bool is_wide = original_.stored_dtype(name) == DType::f32;
    const GgufType type = tensors_.contains(name) ? tensors_.at(name).source.tensor.type : GgufType::f32;
    const DType narrow = type == GgufType::bf16 ? DType::bf16 : DType::f16;
    return {.dtype = is_wide                 ? DType::f32
                     : type == GgufType::f32 ? original_.stored_dtype(name)
                                             : narrow,
            .shape = original_.model().shapes.at(name)};
  }

  void read(const std::string& name, int64_t first, int64_t count, void* out, DType dtype) override {
    const auto found = tensors_.find(name);
    // Vectors lose nothing in the file, which may hold some function of them instead.
    if (found == tensors_.end() || found->second.source.tensor.shape.size() == 1) {
      return original_.base()->read(name, first, count, out, dtype);
    }
    const Placed& tensor = found->second;
    if (!is_rearranged(tensor.source))
      return convert(out, dtype, decode(tensor, first, count).data(), DType::f32, count);
    if (std::exchange(restored_name_, name) != name) restored_ = restore(tensor);
    convert(out, dtype, restored_.data() + first, DType::f32, count);
  }

 private:
  struct Placed {
    GgufSource source;
    int64_t offset;
  };

  // In the file's order.
  std::vector<float> decode(const Placed& tensor, int64_t first, int64_t count) const {
    const GgufType type = tensor.source.tensor.type;
    const int64_t skipped = first % block_size(type);
    std::vector<float> values(static_cast<size_t>(round_up(skipped + count, block_size(type))));
    std::string bytes(static_cast<size_t>(stored_bytes(type, std::ssize(values))), '\0');
    file_.read_at(tensor.offset + stored_bytes(type, first - skipped), bytes.data(), std::ssize(bytes));
    decode_values(type, bytes, values);
    values.erase(values.begin(), values.begin() + skipped);
    return values;
  }

  // Sends each element's number through the rearrangement, in a float's bits, to learn where the element went.
  std::vector<float> restore(const Placed& tensor) const {
    const int64_t count = count_elements(tensor.source.tensor.shape).value();
    std::vector<float> origins(narrow<uint32_t>(count));
    for (uint32_t i = 0; i < origins.size(); ++i) origins[i] = std::bit_cast<float>(i);
    rearrange(origins, tensor.source, spec());
    const std::vector<float> stored = decode(tensor, 0, count);
    std::vector<float> values(stored.size());
    for (size_t i = 0; i < stored.size(); ++i) {
      const auto origin = std::bit_cast<uint32_t>(origins[i]);
      expect(origin < values.size(), "a matrix's elements are only moved");
      values[origin] = stored[i];
    }
    return values;
  }

  File file_;
  MergedWeights original_;
  std::map<std::string, Placed> tensors_;
  std::string restored_name_;  // a tensor is read in several pieces
  std::vector<float> restored_;
};

}  // namespace

void write_tensor(GgufWriter& writer, const GgufSource& source, MergedWeights& weights) {
  if (source.name.empty()) return writer.append(source.computed);
  const ModelSpec& spec = weights.model().spec;
  weights.read(source.name, rows_together(source, spec), [&](int64_t first, std::span<float> values) {
    // Before any rearranging, so that the weights are those of a folder in the same dtype.
    if (source.tensor.type == GgufType::f16) round_stochastically(values, DType::f16, source.name, first);
    if (source.tensor.type == GgufType::bf16) round_stochastically(values, DType::bf16, source.name, first);
    rearrange(values, source, spec);
    writer.append(values);
  });
}

std::unique_ptr<WeightReader> read_back(const WrittenGguf& gguf, ChosenModel& chosen) {
  auto weights = std::make_unique<GgufWeights>(gguf, chosen);
  chosen.spec = weights->spec();
  chosen.lora = {};
  return weights;
}

}  // namespace finetune
