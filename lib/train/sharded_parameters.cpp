#include "train/sharded_parameters.hpp"

#include <algorithm>

#include "core/error.hpp"

namespace finetune {

ShardedParameters::Buffer* ShardedParameters::BufferPair::find(GroupId group) {
  for (Buffer& buffer : buffers) {
    if (buffer.group == group) return &buffer;
  }
  return nullptr;
}

ShardedParameters::ShardedParameters(const Rank& rank, std::vector<GroupState>& groups, const Workload& workload)
    : rank_(rank), groups_(groups), schedule_(*workload.model), hand_over_(rank.device.create_event()) {
  int64_t most_gathered = 0;
  int64_t most_reduced = 0;
  for (const GroupState& state : groups) {
    if (!state.weights) most_gathered = std::max(most_gathered, state.elements);
    if (state.is_trained() && !state.gradient) most_reduced = std::max(most_reduced, state.elements);
  }
  if (most_gathered > 0) allocate(gathered_, workload.precision, most_gathered);
  if (most_reduced > 0) allocate(reduced_, DType::f32, most_reduced);
}

void ShardedParameters::allocate(BufferPair& pair, DType dtype, int64_t elements) const {
  for (Buffer& buffer : pair.buffers) {
    buffer = {rank_.arena.take(Use::staging, dtype, 1, elements), kNoGroup, rank_.device.create_event(),
              rank_.device.create_event()};
  }
}

// Makes the group's buffer the newest, so that the next gather takes the other one.
ShardedParameters::Buffer& ShardedParameters::gather(GroupId group) {
  if (gathered_.current().group == group) return gathered_.current();
  Buffer& buffer = gathered_.other();
  if (buffer.group == group) return buffer;
  buffer.group = group;

  const GroupState& state = groups_[group];
  const Tensor whole = buffer.memory.slice_cols(0, state.elements);
  const OnStream on(rank_.device, Stream::collective);
  rank_.device.wait(*buffer.free);
  rank_.device.wait(*state.updated);
  const bool sharded = state.shard == Shard::weights;
  const Tensor own = sharded ? rank_.shard_of(whole) : whole;
  if (state.nf4_codes) {
    rank_.device.dequantise(own, state.nf4_codes, state.nf4_scales);
  } else {
    rank_.device.copy(own, state.working ? state.working : state.master, Write::replace);
  }
  if (sharded) rank_.peers.all_gather(whole);
  rank_.device.record(*buffer.filled);
  return buffer;
}

void ShardedParameters::acquire(GroupId group) {
  rank_.device.wait(groups_[group].weights ? *groups_[group].updated : *gather(group).filled);
  const GroupId next = schedule_.advance(group);
  if (next != kNoGroup && !groups_[next].weights) gather(next);
}

void ShardedParameters::release(GroupId group) {
  if (const Buffer* buffer = gathered_.find(group)) rank_.device.record(*buffer->free);
}

Tensor ShardedParameters::weights(GroupId group) {
  if (groups_[group].weights) return groups_[group].weights;
  const Buffer* buffer = gathered_.find(group);
  expect(buffer != nullptr, "a group is acquired before its weights are read");
  return buffer->memory.slice_cols(0, groups_[group].elements);
}

Tensor ShardedParameters::gradient(GroupId group) {
  const GroupState& state = groups_[group];
  if (state.gradient || !state.is_trained()) return state.gradient;
  if (reduced_.current().group != group) {
    expect(reduced_.current().group == kNoGroup, "one sharded gradient is open at a time");
    Buffer& buffer = reduced_.other();
    buffer.group = group;
    rank_.device.wait(*buffer.free);
    rank_.device.zero(buffer.memory.slice_cols(0, state.elements));
  }
  return reduced_.current().memory.slice_cols(0, state.elements);
}

void ShardedParameters::gradient_ready(GroupId group) {
  const GroupState& state = groups_[group];
  const bool complete = schedule_.end_gradient_turn(group) && last_micro_batch_;
  if (!state.is_trained() || (state.gradient && !complete)) return;
  const Tensor whole = gradient(group);
  rank_.device.record(*hand_over_);

  const OnStream on(rank_.device, Stream::collective);
  rank_.device.wait(*hand_over_);
  if (state.shard == Shard::none) return rank_.peers.all_reduce(whole);
  rank_.peers.reduce_scatter(whole);
  if (state.gradient) return;
  rank_.device.copy(state.update_gradient, rank_.shard_of(whole), Write::add);
  rank_.device.record(*reduced_.current().free);
  reduced_.current().group = kNoGroup;
}

void ShardedParameters::join() {
  {
    const OnStream on(rank_.device, Stream::collective);
    rank_.device.record(*hand_over_);
  }
  rank_.device.wait(*hand_over_);
}

void ShardedParameters::publish(GroupId group) {
  if (Buffer* stale = gathered_.find(group)) stale->group = kNoGroup;
  const GroupState& state = groups_[group];
  if (state.shard == Shard::none || !state.weights) return;
  const OnStream on(rank_.device, Stream::collective);
  rank_.device.wait(*state.updated);
  rank_.peers.all_gather(state.weights);
  rank_.device.record(*state.updated);
}

}  // namespace finetune
