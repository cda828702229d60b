#include "model/weights/model_weights.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "core/error.hpp"
#include "formats/model_file.hpp"
#include "formats/tensor_index.hpp"

namespace finetune {
namespace {

std::optional<std::string> find_spelling(const WeightReader& files, const ModelSpec& spec, const std::string& name) {
  for (const std::string& spelling : spellings_of(spec, name)) {
    if (files.contains(spelling)) return spelling;
  }
  return std::nullopt;
}

// Tables that old versions of transformers saved and now work out, and heads for other tasks.
bool has_no_effect(const std::string& name) {
  for (const char* buffer : {"rotary_emb.inv_freq", "attn.bias", "attn.masked_bias", "position_ids", "pos_encoding"}) {
    if (is_target(name, buffer)) return true;
  }
  return name.starts_with("v_head.") || name.starts_with("multiple_choice_head.");
}

// Compared as `dtype` holds them.
bool same_values(WeightReader& one, const std::string& name, WeightReader& other, const std::string& other_name,
                 DType dtype) {
  const std::vector<int64_t> shape = one.describe(name).shape;
  if (shape != other.describe(other_name).shape) return false;
  const int64_t elements = count_elements(shape).value();
  // Reading a tensor that is not row-major gathers all of it, so there are few pieces.
  const int64_t step = std::max<int64_t>(kMiB, elements / 32);
  std::string left;
  std::string right;
  for (int64_t first = 0; first < elements && left == right; first += step) {
    const int64_t count = std::min(step, elements - first);
    left.resize(static_cast<size_t>(count * size_of(dtype)));
    right.resize(left.size());
    one.read(name, first, count, left.data(), dtype);
    other.read(other_name, first, count, right.data(), dtype);
  }
  return left == right;
}

}  // namespace

ModelWeights::ModelWeights(const Architecture& model, ModelSource& source)
    : RespelledWeights(open_weights(source)),
      tables_{model.spec.embedding_name(), model.spec.head_name()},
      new_tokens_(model.spec.new_tokens.begin(), model.spec.new_tokens.end()),
      vocab_size_(model.spec.vocab_size) {
  const auto refuse = [&](const std::string& fault) {
    throw InputError("{}: {}; use the weights and the config of one model", location(), fault);
  };
  const ModelSpec& spec = model.spec;
  const std::string head = spec.head_name();
  std::set<std::string> used{find_spelling(files(), spec, head).value_or(head)};
  for (const auto& [name, shape] : model.shapes) {
    std::optional<std::string> found = find_spelling(files(), spec, name);
    // A file may hold tied tensors once, under either name.
    if (!found && spec.tied_head && name == spec.embedding_name()) found = find_spelling(files(), spec, head);
    if (!found) refuse(fmt::format("has no tensor {}, which config.json calls for", name));
    const std::vector<int64_t> stored = files().describe(*found).shape;
    std::vector<int64_t> wanted = shape;
    if (tables_.contains(name)) wanted.front() -= spec.new_rows;
    if (stored != wanted) refuse(fmt::format("{} has shape {}, but config.json calls for {}", name, stored, wanted));
    add(name, *found);
    used.insert(*found);
  }
  if (spec.tied_head) add(head, spelling(spec.embedding_name()));
  for (const std::string& name : files().names()) {
    if (used.contains(name) || has_no_effect(name)) continue;
    if (!is_carried(spec, name))
      refuse(fmt::format("holds {}, which the model of config.json has no place for", printable(name)));
    carried_.push_back(name);
  }
}

const std::vector<float>& ModelWeights::mean_row(const std::string& name) {
  const std::lock_guard lock(averaging_);
  std::vector<float>& mean = means_[spelling(name)];
  if (!mean.empty()) return mean;
  const std::vector<int64_t> shape = RespelledWeights::describe(name).shape;
  const int64_t width = shape[1];
  const int64_t elements = shape[0] * width;
  std::vector<double> sums(static_cast<size_t>(width));
  std::vector<float> piece(static_cast<size_t>(round_up(kMiB, width)));
  for (int64_t first = 0; first < elements; first += std::ssize(piece)) {
    const int64_t count = std::min(std::ssize(piece), elements - first);
    RespelledWeights::read(name, first, count, piece.data(), DType::f32);
    for (int64_t row = 0; row < count; row += width) {
      for (int64_t col = 0; col < width; ++col) sums[col] += piece[row + col];
    }
  }
  for (const double sum : sums) mean.push_back(static_cast<float>(sum / static_cast<double>(shape[0])));
  return mean;
}

StoredTensor ModelWeights::describe(const std::string& name) const {
  StoredTensor tensor = RespelledWeights::describe(name);
  if (has_new_rows(name)) tensor.shape.front() = vocab_size_;
  return tensor;
}

void ModelWeights::read(const std::string& name, int64_t first, int64_t count, void* out, DType dtype) {
  if (!has_new_rows(name)) return RespelledWeights::read(name, first, count, out, dtype);
  const std::vector<int64_t> stored = RespelledWeights::describe(name).shape;
  const int64_t width = stored[1];
  if (const int64_t there = stored[0] * width - first; there > 0)
    RespelledWeights::read(name, first, std::min(count, there), out, dtype);
  for (int64_t row = first / width; row * width < first + count; ++row) {
    if (row < stored[0] && !new_tokens_.contains(row)) continue;
    const int64_t begin = std::max(first, row * width);
    convert(static_cast<std::byte*>(out) + (begin - first) * size_of(dtype), dtype,
            mean_row(name).data() + (begin - row * width), DType::f32,
            std::min(first + count, (row + 1) * width) - begin);
  }
}

std::shared_ptr<ModelWeights> open_model_weights(const Architecture& model, ModelSource& source, Adapter* adapter) {
  auto base = std::make_shared<ModelWeights>(model, source);
  if (adapter == nullptr) return base;
  WeightReader& copies = *adapter->weights;
  for (const auto& [copy, name] : adapter->base_tensors) {
    if (base->contains(name) && same_values(copies, copy, *base, name, copies.describe(copy).dtype)) continue;
    throw InputError(
        "{}: holds {}, which is neither LoRA nor a copy of this model's own; use the model that it was trained on, or "
        "merge this adapter with PEFT",
        copies.location(), printable(copy));
  }
  return base;
}

bool has_own_head(const ModelSpec& spec, ModelSource& source) {
  const std::unique_ptr<WeightReader> files = open_weights(source);
  const std::optional<std::string> head = find_spelling(*files, spec, spec.head_name());
  const std::optional<std::string> embedding = find_spelling(*files, spec, spec.embedding_name());
  return embedding && head && !same_values(*files, *head, *files, *embedding, DType::f32);
}

}  // namespace finetune
