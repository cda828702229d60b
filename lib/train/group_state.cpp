#include "train/group_state.hpp"

#include <algorithm>

#include "backend/nf4.hpp"

namespace finetune {
namespace {

OptimizerState take_state(Arena& arena, OptimizerKind kind, int64_t count) {
  const auto take = [&](Field field, int64_t elements) {
    const std::optional<DType> dtype = state_dtype(kind, field);
    return dtype ? arena.take(Use::optimizer, *dtype, 1, elements) : Tensor{};
  };
  return {take(Field::first, count), take(Field::second, count), take(Field::scales, 2 * count / kQuantisationBlock)};
}

Shard shard_for(const ParameterGroup& group, const Layout& layout) {
  const Shard asked = group.in_head && layout.resident_head ? std::min(layout.shard, Shard::gradients) : layout.shard;
  if (group.always_fp32()) return Shard::none;
  // Every block uses the adapters, so they and their gradient stay whole.
  if (group.kind == GroupKind::adapters) return std::min(asked, Shard::optimizer);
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

Tensor GroupState::vector(Field field) const {
  return std::array{master, state.first, state.second, state.scales}.at(static_cast<size_t>(field));
}

GroupState::GroupState(const Rank& rank, const ParameterGroup& group, const Workload& workload, const Layout& layout)
    : elements(round_up(group.elements, kQuantisationBlock * rank.peers.size())),
      shard(shard_for(group, layout)),
      owned(shard == Shard::none ? elements : elements / rank.peers.size()),
      dtype(group.always_fp32() ? DType::f32 : workload.precision),
      optimizer(optimizer_for(group, workload.optimizer)),
      decays(group.kind != GroupKind::vectors),
      state_on_host(layout.offload && group.trained && !group.always_fp32()),
      master_on_host(state_on_host && dtype != DType::f32),
      updated(rank.device.create_event()) {
  if (workload.nf4 && group.kind == GroupKind::matrices) {
    nf4_codes = rank.arena.take(Use::weights, DType::u8, 1, owned / 2);
    nf4_scales = rank.arena.take(Use::weights, DType::f32, 1, owned / kNf4Block);
    return;
  }
  // A view of `whole` if there is one, else memory of its own.
  const auto owned_part = [&](Tensor whole, Use use, DType part_dtype) {
    if (!whole) return rank.arena.take(use, part_dtype, 1, owned);
    return shard == Shard::none ? whole : rank.shard_of(whole);
  };
  if (shard < Shard::weights) weights = rank.arena.take(Use::weights, dtype, 1, elements);
  if (!group.trained) {
    working = owned_part(weights, Use::weights, dtype);
    return;
  }
  if (dtype == DType::f32) {
    master = owned_part(weights, Use::weights, dtype);
  } else {
    master = (master_on_host ? rank.host_arena : rank.arena).take(Use::weights, DType::f32, 1, owned);
    // Sharded weights are gathered straight from the master, unless that is out of the device's reach.
    if (weights || master_on_host) working = owned_part(weights, Use::weights, dtype);
  }
  if (shard < Shard::gradients) gradient = rank.arena.take(Use::gradients, DType::f32, 1, elements);
  update_gradient = owned_part(gradient, Use::gradients, DType::f32);
  state = take_state(state_on_host ? rank.host_arena : rank.arena, optimizer, owned);
}

}  // namespace finetune
