#include "train/group_state.hpp"

#include <algorithm>

namespace finetune {
namespace {

bool has_narrow_master(const ParameterGroup& group, const Workload& workload) {
  return workload.narrow_master && group.trained && group.can_stream();
}

Shard shard_for(const ParameterGroup& group, const Workload& workload, const Layout& layout) {
  const Shard asked = group.in_head && layout.resident_head ? std::min(layout.shard, Shard::gradients) : layout.shard;
  if (group.always_fp32()) return Shard::none;
  if (!group.can_stream()) return std::min(asked, Shard::optimizer);
  // A 16-bit gradient is summed over the ranks before it is rounded, so a whole one would serve nothing.
  if (asked == Shard::optimizer && has_narrow_master(group, workload)) return Shard::gradients;
  return group.trained || asked == Shard::weights ? asked : Shard::none;
}

}  // namespace

// Embedding rows are updated rarely and unevenly, which 8-bit moments track badly. The vectors are too small to matter.
OptimizerKind optimizer_for(const ParameterGroup& group, OptimizerKind asked) {
  return asked == OptimizerKind::adamw8bit && group.kind != GroupKind::matrices ? OptimizerKind::adamw : asked;
}

std::optional<DType> state_dtype(OptimizerKind optimizer, Field field) {
  const bool quantised = optimizer == OptimizerKind::adamw8bit;
  if (field == Field::scales) return quantised ? std::optional(DType::f32) : std::nullopt;
  if (field == Field::first && optimizer == OptimizerKind::adagrad) return std::nullopt;
  return quantised ? DType::u8 : DType::f32;
}

GroupState::GroupState(const Rank& rank, const ParameterGroup& group, const Workload& workload, const Layout& layout,
                       int64_t place_in_queue)
    : shard(shard_for(group, workload, layout)),
      optimizer(optimizer_for(group, workload.optimizer)),
      decays(group.kind != GroupKind::vectors),
      weights(rank, group,
              {.dtype = group.always_fp32() ? DType::f32 : workload.precision,
               .nf4 = workload.model->is_nf4(group),
               .sharded = shard != Shard::none,
               .on_host = group.can_stream() && place_in_queue < layout.offloaded[Offload::weights]}) {
  const WeightForm& form = weights.form;
  const bool resident = shard < Shard::weights && !form.on_host;
  const bool state_on_host = !group.always_fp32() && place_in_queue < layout.offloaded[Offload::optimizer];
  const DType master_dtype = has_narrow_master(group, workload) ? form.dtype : DType::f32;
  HeldVector& master = vectors.front();
  if (group.trained && master_dtype != form.dtype)
    master = rank.take(state_on_host ? Use::optimizer : Use::weights, master_dtype, weights.owned, state_on_host);
  if (resident) {
    weights.take_whole(rank);
  } else if (master && !master.on_host && !form.on_host) {
    // A gather narrows the master on its way.
    weights.own.values = master;
  } else {
    weights.take_owned(rank);
  }
  if (!group.trained) return;
  if (!master) master = weights.own.values;
  master_is_read = weights.own.values.dtype == master_dtype;

  const bool whole = shard < Shard::gradients;
  const bool gradient_on_host = group.can_stream() && place_in_queue < layout.offloaded[Offload::gradients];
  gradient = rank.take(Use::gradients, master_dtype, whole ? weights.elements : weights.owned, gradient_on_host);
  own_gradient = whole ? gradient.part(weights.first_owned, weights.owned) : gradient;
  adds_to_sum = whole && master_dtype == DType::f32;

  for (const Field field : kStateFields) {
    const int64_t count = field == Field::scales ? 2 * weights.owned / kQuantisationBlock : weights.owned;
    if (const std::optional<DType> dtype = state_dtype(optimizer, field))
      vectors.at(static_cast<size_t>(field)) = rank.take(Use::optimizer, *dtype, count, state_on_host);
  }
}

}  // namespace finetune
