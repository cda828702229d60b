#include "model/weights/initial_weights.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/error.hpp"

namespace finetune {
namespace {

// The sum of four uniform numbers, with deviation 1: close to normal, and quick enough for billions of weights.
float nearly_normal(uint64_t bits) {
  const auto sum = static_cast<int32_t>((bits & 0xffff) + (bits >> 16 & 0xffff) + (bits >> 32 & 0xffff) + (bits >> 48));
  return static_cast<float>(sum - 2 * 0xffff) * (1.7320508F / 65536);
}

void draw(const TensorPart& part, uint64_t key, float* out) {
  for (const char letter : part.name) key = derive_key(key, static_cast<uint8_t>(letter));
  if (part.fill == Fill::normal) {
    for (int64_t i = 0; i < part.count; ++i) out[i] = part.spread * nearly_normal(derive_key(key, part.first + i));
  } else {
    for (int64_t i = 0; i < part.count; ++i)
      out[i] = part.spread * static_cast<float>(2 * random_unit(key, part.first + i) - 1);
  }
}

void load(WeightReader& reader, const TensorPart& part, float* out) {
  reader.read(part.name, part.first, part.count, out, DType::f32);
  if (!all_finite(out, part.count)) {
    throw InputError("{}: {} holds NaN or infinity, so the file is damaged; get a fresh copy", reader.location(),
                     part.name);
  }
}

}  // namespace

InitialWeights::InitialWeights(const Architecture& model, ModelSource* base, Adapter* adapter, uint64_t seed)
    : model_(model), adapter_(adapter), key_(key_for(seed, RandomUse::initial_weights)) {
  if (adapter != nullptr) check_adapter(*adapter, model.spec);
  if (base != nullptr) base_ = open_model_weights(model, *base, adapter);
}

DType InitialWeights::stored_dtype(const std::string& name) const {
  if (model_.adapter_shapes.contains(name)) return DType::f32;
  if (stand_in_ != nullptr) return stand_in_->describe(name).dtype;
  return base_ ? base_->describe(name).dtype : model_.spec.declared_dtype;
}

void InitialWeights::make(const TensorPart& part, float* out) const {
  if (part.fill == Fill::ones) std::fill_n(out, part.count, 1.0F);
  if (part.fill == Fill::normal || part.fill == Fill::uniform) draw(part, key_, out);
  for (int64_t i = 0; part.fill == Fill::formula && i < part.count; ++i)
    out[i] = static_cast<float>(part.formula(part.first + i));
}

void InitialWeights::read(GroupId id, int64_t first, std::span<float> values) {
  const ParameterGroup& group = model_.groups[id];
  WeightReader* reader = group.kind == GroupKind::constants ? nullptr : base_.get();
  if (stand_in_ != nullptr && group.kind != GroupKind::constants) reader = stand_in_;
  if (group.kind == GroupKind::adapters) reader = adapter_ != nullptr ? adapter_->weights.get() : nullptr;
  std::ranges::fill(values, 0.0F);
  for (const TensorPart& part : group.parts_within(first, std::ssize(values))) {
    float* out = values.data() + (part.offset - first);
    const bool lacks_it = reader == nullptr || (group.kind == GroupKind::adapters && !reader->contains(part.name));
    if (const auto table = model_.token_tables.find(part.name);
        lacks_it && base_ && table != model_.token_tables.end()) {
      const std::vector<float>& mean = base_->mean_row(table->second);
      for (int64_t i = 0; i < part.count; ++i) out[i] = mean[(part.first + i) % std::ssize(mean)];
    } else if (!lacks_it) {
      load(*reader, part, out);
    } else {
      make(part, out);
    }
  }
}

bool InitialWeights::reads_in_parallel() const {
  if (stand_in_ != nullptr) return stand_in_->reads_in_parallel();
  return (!base_ || base_->reads_in_parallel()) && (adapter_ == nullptr || adapter_->weights->reads_in_parallel());
}

// Checkpoints hold a checksum of these samples, so their places must never change.
void InitialWeights::sample_base(const TensorShapes& tensors, const std::function<void(std::span<const float>)>& take) {
  if (!base_) return;
  constexpr int64_t kPieces = 8;
  constexpr int64_t kMaxInPiece = 16384;
  std::vector<float> values;
  for (const auto& [name, shape] : tensors) {
    const int64_t elements = count_elements(TensorShapes{{name, shape}});
    const int64_t stride = ceil_div(elements, kPieces);
    for (int64_t first = 0; first < elements; first += stride) {
      values.resize(static_cast<size_t>(std::min({stride, kMaxInPiece, elements - first})));
      base_->read(name, first, std::ssize(values), values.data(), DType::f32);
      take(values);
    }
  }
}

std::vector<TokenId> InitialWeights::untrained_among(const std::vector<TokenId>& tokens) {
  if (!base_) return {};
  const ModelSpec& spec = model_.spec;
  std::vector<float> row(static_cast<size_t>(spec.hidden_size));
  const auto length_of = [&](int64_t token) {
    base_->read(spec.embedding_name(), token * spec.hidden_size, spec.hidden_size, row.data(), DType::f32);
    return std::sqrt(std::inner_product(row.begin(), row.end(), row.begin(), 0.0));
  };
  constexpr int64_t kSamples = 64;
  double typical = 0;
  for (int64_t sample = 0; sample < kSamples; ++sample)
    typical += length_of(sample * spec.vocab_size / kSamples) / kSamples;
  std::vector<TokenId> untrained;
  std::copy_if(tokens.begin(), tokens.end(), std::back_inserter(untrained),
               [&](TokenId id) { return length_of(id) < 0.01 * typical; });
  return untrained;
}

}  // namespace finetune
