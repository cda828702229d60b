#include "model/store/weight_prefetcher.hpp"

#include "backend/nf4.hpp"
#include "core/error.hpp"

namespace finetune {
namespace {

int64_t most_fetched_bytes(const std::vector<const HeldWeights*>& groups) {
  int64_t bytes = 0;
  for (const HeldWeights* group : groups) {
    if (!group->is_resident()) bytes = std::max(bytes, group->form.bytes(group->elements));
  }
  return bytes;
}

}  // namespace

WeightPrefetcher::WeightPrefetcher(const Rank& rank, const Architecture& model, std::vector<const HeldWeights*> groups,
                                   int buffers)
    : rank_(rank), model_(model), groups_(std::move(groups)), buffers_(rank, buffers, most_fetched_bytes(groups_)) {
  const WeightForm& form = groups_[model.blocks.front().group]->form;
  if (form.nf4) expanded_ = rank.arena.take(Use::staging, form.dtype, 1, round_up(model.largest_matrix, kNf4Block));
}

void WeightPrefetcher::all_gather(const WeightVectors& whole) const {
  rank_.peers.all_gather(whole.values);
  if (whole.scales) rank_.peers.all_gather(whole.scales);
}

BufferRing::Buffer& WeightPrefetcher::fetch(GroupId group) {
  BufferRing::Buffer& buffer = buffers_.take(group);
  if (std::exchange(buffer.group, group) == group) return buffer;

  Backend& device = rank_.device;
  const HeldWeights& held = *groups_[group];
  const WeightVectors whole = held.form.laid_out(buffer.memory, held.elements);
  {
    const OnStream on(device, held.form.on_host ? Stream::upload : Stream::collective);
    device.wait(*buffer.free);
    device.wait(*held.updated);
    for (const auto& [to, from] : {std::pair(whole.values, held.own.values), {whole.scales, held.own.scales}}) {
      const Tensor own = held.form.sharded ? rank_.shard_of(to) : Tensor(to);
      if (from.on_host) device.transfer(own, from);
      if (from && !from.on_host) device.copy(own, from, Write::replace);
    }
    device.record(*buffer.filled);
  }
  if (!held.form.sharded) return buffer;
  const OnStream on(device, Stream::collective);
  device.wait(*buffer.filled);
  all_gather(whole);
  device.record(*buffer.filled);
  return buffer;
}

void WeightPrefetcher::acquire(GroupId group) {
  const bool resident = groups_[group]->is_resident();
  rank_.device.wait(resident ? *groups_[group]->updated : *fetch(group).filled);
  schedule_.advance(group);
  const GroupId next = schedule_.next([&](GroupId id) { return !groups_[id]->is_resident(); });
  if (next != kNoGroup && (resident || buffers_.size() > 1)) fetch(next);
}

void WeightPrefetcher::release(GroupId group) {
  if (const BufferRing::Buffer* buffer = buffers_.find(group)) rank_.device.record(*buffer->free);
}

Tensor WeightPrefetcher::weights(const Parameter& parameter) {
  const HeldWeights& held = *groups_[parameter.group];
  WeightVectors whole = held.whole;
  if (!held.is_resident()) {
    const BufferRing::Buffer* buffer = buffers_.find(parameter.group);
    expect(buffer != nullptr, "a group is acquired before its weights are read");
    whole = held.form.laid_out(buffer->memory, held.elements);
  }
  if (!held.form.nf4) return parameter.within(whole.values);

  if (std::exchange(in_expanded_, parameter) != parameter) {
    const int64_t count = round_up(parameter.elements(), kNf4Block);
    rank_.device.dequantise(expanded_.slice_cols(0, count), whole.values.slice_cols(parameter.offset / 2, count / 2),
                            whole.scales.slice_cols(parameter.offset / kNf4Block, count / kNf4Block));
  }
  return expanded_.slice_cols(0, parameter.elements()).reshape(parameter.rows, parameter.cols);
}

void WeightPrefetcher::publish(GroupId group) {
  if (BufferRing::Buffer* stale = buffers_.find(group)) stale->group = kNoGroup;
  const HeldWeights& held = *groups_[group];
  if (!held.form.sharded || !held.is_resident()) return;
  const OnStream on(rank_.device, Stream::collective);
  rank_.device.wait(*held.updated);
  all_gather(held.whole);
  rank_.device.record(*held.updated);
}

}  // namespace finetune
