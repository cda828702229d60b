#include "train/frozen_copy.hpp"

#include "model/store/weight_loader.hpp"

namespace finetune {
namespace {

std::vector<HeldWeights> hold_copies(const Rank& rank, const Workload& workload, const Layout& layout) {
  const std::vector<int64_t> queue = offload_queue(*workload.model);
  std::vector<HeldWeights> groups;
  for (size_t id = 0; id < queue.size(); ++id) {
    const ParameterGroup& group = workload.model->groups[id];
    const WeightForm form{.dtype = group.always_fp32() ? DType::f32 : workload.precision,
                          .sharded = group.can_stream() && layout.shard != Shard::none,
                          .on_host = group.can_stream() && queue[id] < layout.offloaded[Offload::optimizer]};
    HeldWeights& held = groups.emplace_back(rank, group, form);
    form.sharded || form.on_host ? held.take_owned(rank) : held.take_whole(rank);
  }
  return groups;
}

}  // namespace

FrozenCopy::FrozenCopy(const Rank& rank, const Workload& workload, const Layout& layout)
    : rank_(rank),
      groups_(hold_copies(rank, workload, layout)),
      weights_(rank, *workload.model, addresses_of(groups_)) {}

void FrozenCopy::load(GroupId group, InitialWeights& initial) {
  load_weights(rank_, initial, group, groups_[group]);
  rank_.device.record(*groups_[group].updated);
}

}  // namespace finetune
