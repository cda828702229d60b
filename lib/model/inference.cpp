#include "model/inference.hpp"

#include <cmath>

#include "backend/dry_run.hpp"
#include "core/error.hpp"
#include "core/log.hpp"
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
    if (shape.size() == 2 && initial.stored_dtype(name) != first) return std::nullopt;
  }
  return first;
}

FrozenWeights::FormOf forms_for(const DeviceInfo& device, const Architecture& model, const InferenceShape& shape,
                                int64_t offloaded_groups) {
  return [&, offloaded_groups](const ParameterGroup& group, int64_t place_in_queue) -> WeightForm {
    const bool nf4 = model.is_nf4(group);
    return {.dtype = nf4 ? shape.precision : held_dtype(group, shape, device),
            .nf4 = nf4,
            .on_host = group.can_stream() && place_in_queue < offloaded_groups};
  };
}

struct InferencePlan {
  InferenceLayout layout;
  ArenaSizes sizes;

  bool fits(const ArenaSizes& room) const { return sizes.device <= room.device && sizes.host <= room.host; }
};

InferencePlan measure(const DeviceInfo& device, const Architecture& model, const InferenceShape& shape,
                      const InferenceLayout& layout) {
  DryRunBackend dry_run(device);
  InferenceModel run(dry_run, model, shape, layout, {DryRunBackend::kUnlimited, DryRunBackend::kUnlimited});
  if (shape.scored_tokens > 0) run.loss_sum(TokenBatch::largest(1, shape.scored_tokens));
  if (shape.cached_tokens > 0) run.decoder().take_largest_step();
  return {layout, run.peaks()};
}

// Fills the device first.
std::optional<InferencePlan> plan_for(const DeviceInfo& device, const ArenaSizes& room, const Architecture& model,
                                      const InferenceShape& shape) {
  if (const InferencePlan whole = measure(device, model, shape, {}); whole.fits(room)) return whole;
  for (const bool lean : {false, true}) {
    const int64_t groups = least_where(0, std::ssize(model.groups), [&](int64_t count) {
      return measure(device, model, shape, {count, lean}).sizes.device <= room.device;
    });
    if (const InferencePlan plan = measure(device, model, shape, {groups, lean}); plan.fits(room)) return plan;
  }
  return std::nullopt;
}

// The most that leave the model on the device as it is for one text. If it streams, the cache may take a quarter.
int64_t slots_that_fit(const DeviceInfo& device, const ArenaSizes& room, const Architecture& model,
                       InferenceShape shape) {
  const int64_t wanted = shape.slots;
  const auto bytes_with = [&](int64_t slots) {
    shape.slots = slots;
    return measure(device, model, shape, {}).sizes.device;
  };
  const int64_t alone = bytes_with(1);
  const int64_t spare = alone <= room.device ? room.device - alone : room.device / 4;
  if (bytes_with(wanted) - alone <= spare) return wanted;
  return least_where(2, wanted, [&](int64_t slots) { return bytes_with(slots) - alone > spare; }) - 1;
}

// May put `chosen`, and `model` with it, in NF4.
InferencePlan plan_or_throw(const DeviceInfo& device, const ArenaSizes& room, ChosenModel& chosen, Architecture& model,
                            const InferenceShape& shape, int64_t length) {
  if (const auto plan = plan_for(device, room, model, shape)) return *plan;
  const std::string shortage =
      fmt::format("{} needs {} on the {}, which has {} free{}", chosen.source.name(),
                  format_bytes(measure(device, model, shape, {}).sizes.device), device.name, format_bytes(room.device),
                  room.host > 0 ? fmt::format(" and {} of host RAM to stream from", format_bytes(room.host)) : "");
  if (held_dtype({}, shape, device) == DType::f32) throw DoesNotFit("{}; try --precision fp16", shortage);

  LoraSpec lora = chosen.lora;
  lora.nf4 = true;
  Architecture quantised(chosen.spec, length, lora);
  const std::optional<InferencePlan> plan = plan_for(device, room, quantised, shape);
  if (!plan) throw DoesNotFit("{}; use a machine with more memory", shortage);
  if (chosen.base_was_chosen || device.kind == DeviceKind::cpu) throw DoesNotFit("{}; try --base nf4", shortage);
  log::warning("{}. Its blocks are therefore held in 4 bits, which changes the results a little", shortage);
  chosen.lora = lora;
  model = std::move(quantised);
  return *plan;
}

}  // namespace

InferenceModel::InferenceModel(Backend& device, Architecture model, const InferenceShape& shape,
                               const InferenceLayout& layout, const ArenaSizes& sizes)
    : model_(std::move(model)),
      arena_(device, Place::device, sizes.device),
      host_arena_(device, Place::pinned_host, sizes.host),
      rank_{device, alone_, arena_, host_arena_},
      weights_(rank_, model_, forms_for(device.info(), model_, shape, layout.offloaded_groups), layout.lean ? 1 : 2),
      pass_{device, arena_, host_arena_, weights_, shape.precision},
      transformer_(pass_, model_, kTokensAtOnce, layout.lean ? kTokensAtOnce : 0) {
  if (shape.cached_tokens > 0) decoder_.emplace(pass_, model_, transformer_, shape.slots, shape.cached_tokens);
}

int64_t InferenceModel::planned_bytes(const DeviceInfo& device, const Architecture& model,
                                      const InferenceShape& shape) {
  return measure(device, model, shape, {}).sizes.device + workspace_bytes(device);
}

std::unique_ptr<InferenceModel> InferenceModel::load(Backend& device, const ArenaSizes& room, ChosenModel& chosen,
                                                     InferenceShape shape, int64_t length, WeightReader* weights) {
  check_runs_on(chosen.spec, device.info());
  // First by what the config claims, so that nothing is fetched in vain.
  Architecture model(chosen.spec, length, chosen.lora);
  shape.stored = model.spec.declared_dtype;
  const int64_t wanted_slots = std::exchange(shape.slots, 1);
  plan_or_throw(device.info(), room, chosen, model, shape, length);
  if (chosen.fetch_weights()) model = Architecture(chosen.spec, length, chosen.lora);
  InitialWeights initial = weights != nullptr
                               ? InitialWeights(model, *weights)
                               : InitialWeights(model, &chosen.source, chosen.adapter ? &*chosen.adapter : nullptr);
  shape.stored = stored_dtype(model, initial);
  InferencePlan plan = plan_or_throw(device.info(), room, chosen, model, shape, length);
  InferenceShape batched = shape;
  for (batched.slots = wanted_slots; batched.slots > 1; batched.slots /= 2) {
    batched.slots = slots_that_fit(device.info(), room, model, batched);
    if (const std::optional<InferencePlan> wider = plan_for(device.info(), room, model, batched)) {
      std::tie(shape, plan) = std::pair(batched, *wider);
      break;
    }
  }
  const auto& [layout, sizes] = plan;
  if (sizes.host > 0) {
    log::info("{} of the weights do not fit on the {}, and stream from host RAM, which is slower",
              format_bytes(sizes.host), device.info().name);
  }
  auto loaded = std::make_unique<InferenceModel>(device, model, shape, layout, sizes);
  for (GroupId group = 0; group < std::ssize(model.groups); ++group) loaded->weights_.load(group, initial);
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

}  // namespace finetune
