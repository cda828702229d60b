#include "model/store/frozen_weights.hpp"

#include "model/store/weight_loader.hpp"

namespace finetune {
namespace {

std::vector<HeldWeights> hold_groups(const Rank& rank, const Architecture& model,
                                     const FrozenWeights::FormOf& form_of) {
  const std::vector<int64_t> queue = offload_queue(model);
  std::vector<HeldWeights> groups;
  for (size_t id = 0; id < queue.size(); ++id) {
    HeldWeights& held = groups.emplace_back(rank, model.groups[id], form_of(model.groups[id], queue[id]));
    if (held.form.sharded || held.form.on_host) {
      held.take_owned(rank);
    } else {
      held.take_whole(rank);
    }
  }
  return groups;
}

std::vector<const HeldWeights*> addresses_of(const std::vector<HeldWeights>& groups) {
  std::vector<const HeldWeights*> addresses;
  addresses.reserve(groups.size());
  for (const HeldWeights& group : groups) addresses.push_back(&group);
  return addresses;
}

}  // namespace

FrozenWeights::FrozenWeights(const Rank& rank, const Architecture& model, const FormOf& form_of, int buffers)
    : rank_(rank), groups_(hold_groups(rank, model, form_of)), weights_(rank, model, addresses_of(groups_), buffers) {}

void FrozenWeights::load(GroupId group, InitialWeights& initial) {
  load_weights(rank_, initial, group, groups_[group]);
  rank_.device.record(*groups_[group].updated);
}

}  // namespace finetune
