#include "model/weights/model_weights.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "core/error.hpp"
#include "formats/model_file.hpp"
#include "formats/tensor_index.hpp"

namespace finetune {
namespace {

// Files of a bare base model leave out the first part of each name.
std::optional<std::string> find_spelling(const WeightReader& files, const ModelSpec& spec, const std::string& name) {
  if (files.contains(name)) return name;
  const std::string& base = spec.names.base;
  if (name.starts_with(base) && files.contains(name.substr(base.size()))) return name.substr(base.size());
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

class ModelWeights final : public WeightReader {
 public:
  ModelWeights(const Architecture& model, ModelSource& source) : files_(open_weights(source)) {
    const ModelSpec& spec = model.spec;
    const std::string head = spec.names.head.hf + ".weight";
    std::set<std::string> used{head};
    for (const auto& [name, shape] : model.shapes) {
      std::optional<std::string> spelling = find_spelling(*files_, spec, name);
      // A file may hold tied tensors once, under either name.
      if (!spelling && spec.tied_head && name == spec.embedding_name()) spelling = find_spelling(*files_, spec, head);
      if (!spelling) refuse(fmt::format("has no tensor {}, which config.json calls for", name));
      const std::vector<int64_t> stored = files_->describe(*spelling).shape;
      if (stored != shape) refuse(fmt::format("{} has shape {}, but config.json calls for {}", name, stored, shape));
      used.insert(spellings_[name] = *spelling);
    }
    if (spec.tied_head) spellings_[head] = spellings_.at(spec.embedding_name());
    for (const std::string& name : files_->names()) {
      if (used.contains(name) || has_no_effect(name)) continue;
      refuse(fmt::format("holds {}, which the model of config.json has no place for", printable(name)));
    }
  }

  std::string location() const override { return files_->location(); }

  std::vector<std::string> names() const override {
    std::vector<std::string> all;
    all.reserve(spellings_.size());
    for (const auto& entry : spellings_) all.push_back(entry.first);
    return all;
  }

  bool contains(const std::string& name) const override { return spellings_.contains(name); }
  StoredTensor describe(const std::string& name) const override { return files_->describe(spellings_.at(name)); }

  void read(const std::string& name, int64_t first, int64_t count, void* out, DType dtype) override {
    files_->read(spellings_.at(name), first, count, out, dtype);
  }

  bool reads_in_parallel() const override { return files_->reads_in_parallel(); }

 private:
  [[noreturn]] void refuse(const std::string& fault) const {
    throw InputError("{}: {}; use the weights and the config of one model", location(), fault);
  }

  std::unique_ptr<WeightReader> files_;
  std::map<std::string, std::string> spellings_;
};

}  // namespace

std::unique_ptr<WeightReader> open_model_weights(const Architecture& model, ModelSource& source, Adapter* adapter) {
  std::unique_ptr<WeightReader> base = std::make_unique<ModelWeights>(model, source);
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
  const std::string head = spec.names.head.hf + ".weight";
  const std::optional<std::string> embedding = find_spelling(*files, spec, spec.embedding_name());
  return embedding && files->contains(head) && !same_values(*files, head, *files, *embedding, DType::f32);
}

}  // namespace finetune
