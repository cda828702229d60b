#include "model/inference.hpp"

#include <cmath>

#include "backend/dry_run.hpp"
#include "backend/nf4.hpp"
#include "core/error.hpp"
#include "core/wording.hpp"

namespace finetune {

namespace {

// Decoding is bound by reading the weights. The CPU widens them as it goes, so it gets fp32's result from half the
// bytes.
DType held_dtype(const ParameterGroup& group, const InferenceShape& shape, const DeviceInfo& device) {
  if (group.always_fp32()) return DType::f32;
  const bool widens = device.kind == DeviceKind::cpu && shape.precision == DType::f32 && shape.cached_tokens > 0;
  return widens && group.kind != GroupKind::adapters ? shape.stored.value_or(DType::f32) : shape.precision;
}

std::optional<DType> stored_dtype(const Architecture& model, const InitialWeights& initial) {
  const DType first = initial.stored_dtype(model.spec.embedding_name());
  for (const auto& [name, shape] : model.shapes) {
    if (shape.size() > 1 && initial.stored_dtype(name) != first) return std::nullopt;
  }
  return first;
}

int64_t arena_bytes_or_throw(Backend& device, const Architecture& model, const InferenceShape& shape,
                             const std::string& name) {
  const int64_t bytes = InferenceModel::planned_bytes(device.info(), model, shape) - workspace_bytes(device.info());
  if (const int64_t available = device.available_bytes(); bytes > available) {
    const bool can_halve = held_dtype({}, shape, device.info()) == DType::f32;
    throw DoesNotFit("{} needs {} on the {}, which has {} free; {}", name, format_bytes(bytes), device.info().name,
                     format_bytes(available), can_halve ? "try --precision fp16" : "use a device with more memory");
  }
  return bytes;
}

}  // namespace

InferenceModel::InferenceModel(Backend& device, Architecture model, const InferenceShape& shape, int64_t arena_bytes)
    : model_(std::move(model)),
      arena_(device, Place::device, arena_bytes),
      pass_{device, arena_, *this, shape.precision},
      transformer_(pass_, model_, kTokensAtOnce),
      cache_(pass_, model_, shape.cached_tokens) {
  Tensor expanded;
  for (const ParameterGroup& group : model_.groups) {
    if (!model_.lora.nf4 || group.kind != GroupKind::matrices) {
      groups_.push_back({arena_.take(Use::weights, held_dtype(group, shape, device.info()), 1, group.elements)});
      continue;
    }
    // The blocks are all of one size.
    if (!expanded) expanded = arena_.take(Use::staging, shape.precision, 1, group.elements);
    groups_.push_back({expanded, arena_.take(Use::weights, DType::u8, 1, group.elements / 2),
                       arena_.take(Use::weights, DType::f32, 1, group.elements / kNf4Block)});
  }
}

void InferenceModel::store(const Group& group, int64_t at, std::span<const float> values) {
  if (group.nf4_codes) return upload_nf4(pass_.device, group.nf4_codes, group.nf4_scales, at, values);
  upload_floats(pass_.device, group.weights.slice_cols(at, std::ssize(values)), values);
}

void InferenceModel::acquire(GroupId group) {
  const auto& [weights, codes, scales] = groups_[group];
  if (codes) pass_.device.dequantise(weights, codes, scales);
}

int64_t InferenceModel::planned_bytes(const DeviceInfo& device, const Architecture& model,
                                      const InferenceShape& shape) {
  DryRunBackend dry_run(device);
  InferenceModel model_run(dry_run, model, shape, DryRunBackend::kUnlimited);
  if (shape.scored_tokens > 0) model_run.loss_sum(TokenBatch::largest(1, shape.scored_tokens));
  if (shape.cached_tokens > 0)
    model_run.continuation()(0, std::vector<TokenId>(static_cast<size_t>(shape.cached_tokens)));
  return model_run.arena_.peak().total() + workspace_bytes(device);
}

std::unique_ptr<InferenceModel> InferenceModel::load(Backend& device, ChosenModel& chosen, InferenceShape shape,
                                                     int64_t length) {
  check_runs_on(chosen.spec, device.info());
  // First by what the config claims, so that nothing is fetched in vain.
  Architecture model(chosen.spec, length, chosen.lora);
  shape.stored = model.spec.declared_dtype;
  arena_bytes_or_throw(device, model, shape, chosen.source.name());
  if (chosen.fetch_weights()) model = Architecture(chosen.spec, length, chosen.lora);
  InitialWeights initial(model, &chosen.source, chosen.adapter ? &*chosen.adapter : nullptr);
  shape.stored = stored_dtype(model, initial);
  const int64_t bytes = arena_bytes_or_throw(device, model, shape, chosen.source.name());
  auto loaded = std::make_unique<InferenceModel>(device, model, shape, bytes);
  for (GroupId group = 0; group < std::ssize(model.groups); ++group) {
    initial.read(group, 0, model.groups[group].elements,
                 [&](int64_t at, std::span<const float> values) { loaded->store(loaded->groups_[group], at, values); });
  }
  return loaded;
}

double InferenceModel::loss_sum(const TokenBatch& batch) {
  const Arena::Scope scope(arena_);
  const Tensor total = pass_.floats(1, 1);
  const Tensor sums = transformer_.take_stream_sums();
  pass_.device.zero(total);
  transformer_.add_loss(total, batch);
  float sum = 0;
  pass_.device.download(&sum, total);
  if (std::isfinite(sum)) return sum;
  transformer_.add_stream_sums(sums, batch);
  throw RunError("the loss is not finite, because {} overflows; use bf16 or fp32 precision",
                 transformer_.first_overflow(sums));
}

Continuation InferenceModel::continuation() {
  return [this](int64_t kept, std::span<const TokenId> ids) {
    std::vector<float> logits(static_cast<size_t>(model_.spec.vocab_size));
    transformer_.extend(cache_, kept, ids, [&](Tensor on_device) {
      pass_.device.download(logits.data(), on_device);
      return all_finite(logits.data(), std::ssize(logits));
    });
    return logits;
  };
}

}  // namespace finetune
