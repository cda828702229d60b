#include "train/gradient_reducer.hpp"

#include <algorithm>

#include "core/error.hpp"

namespace finetune {
namespace {

// Large enough to run the bus at full speed.
constexpr int64_t kMaxStaged = 4 << 20;

int64_t most_buffered_bytes(const std::vector<GroupState>& groups) {
  int64_t elements = 0;
  for (const GroupState& group : groups) {
    if (group.is_trained() && !group.in_place_gradient()) elements = std::max(elements, group.weights.elements);
  }
  return elements * size_of(DType::f32);
}

}  // namespace

GradientReducer::GradientReducer(const Rank& rank, const Architecture& model, const std::vector<GroupState>& groups)
    : rank_(rank),
      model_(model),
      groups_(groups),
      buffers_(rank, 2, most_buffered_bytes(groups)),
      hand_over_(rank.device.create_event()),
      turns_(groups.size()) {
  Tensor largest;
  for (const GroupState& group : groups) {
    if (group.gradient.on_host && !group.adds_to_sum && group.gradient.cols > largest.cols) largest = group.gradient;
  }
  if (largest) stage_ = rank.arena.take(Use::staging, largest.dtype, 1, std::min(largest.cols, kMaxStaged));
}

void GradientReducer::begin_step(uint64_t key) {
  key_ = key;
  std::ranges::fill(turns_, 0);
  buffers_.forget_all();
}

Tensor GradientReducer::vector_in(const BufferRing::Buffer& buffer, GroupId group) const {
  return Tensor::dense(buffer.memory, DType::f32, 1, groups_[group].weights.elements);
}

// A sum that has left its buffer is back in host RAM, because this stream waited for that before it filled the buffer.
BufferRing::Buffer& GradientReducer::fetch_sum(GroupId group) {
  BufferRing::Buffer& buffer = buffers_.take(group);
  if (std::exchange(buffer.group, group) == group) return buffer;
  const OnStream on(rank_.device, Stream::upload);
  rank_.device.wait(*buffer.free);
  if (turns_[group] == 0) {
    rank_.device.zero(vector_in(buffer, group));
  } else {
    rank_.device.transfer(vector_in(buffer, group), groups_[group].gradient);
  }
  rank_.device.record(*buffer.filled);
  return buffer;
}

Tensor GradientReducer::gradient(GroupId group) {
  const GroupState& state = groups_[group];
  if (!state.is_trained() || state.in_place_gradient()) return state.in_place_gradient();
  if (open_ != nullptr) {
    expect(open_->group == group, "one buffered gradient is open at a time");
    return vector_in(*open_, group);
  }
  if (!state.adds_to_sum) {
    open_ = &buffers_.take(kNoGroup);
    open_->group = group;
    rank_.device.wait(*open_->free);
    rank_.device.zero(vector_in(*open_, group));
    return vector_in(*open_, group);
  }
  open_ = &fetch_sum(group);
  rank_.device.wait(*open_->filled);
  rank_.device.wait(*open_->free);
  const GroupId next = schedule_.next([&](GroupId id) { return groups_[id].gradient.on_host; }, /*skipped=*/1);
  if (next != kNoGroup) fetch_sum(next);
  return vector_in(*open_, group);
}

// `turn` is laid out like the sum.
void GradientReducer::add_to_sum(GroupId group, Tensor turn) {
  const GroupState& state = groups_[group];
  const HeldVector& sum = state.gradient;
  const Write write = turns_[group] == 0 ? Write::replace : Write::add;
  const Rounding rounding{derive_key(derive_key(key_, static_cast<uint64_t>(group)), turns_[group]),
                          state.weights.first_owned};
  const int64_t chunk = sum.on_host ? stage_.cols : sum.cols;
  for (int64_t first = 0; first < sum.cols; first += chunk) {
    const Tensor home = sum.slice_cols(first, std::min(chunk, sum.cols - first));
    const Tensor staged = sum.on_host ? stage_.slice_cols(0, home.cols) : home;
    if (sum.on_host && write == Write::add) rank_.device.transfer(staged, home);
    if (sum.dtype == DType::f32) {
      rank_.device.copy(staged, turn.slice_cols(first, home.cols), write);
    } else {
      rank_.device.copy_rounded(staged, turn.slice_cols(first, home.cols), write, rounding.from(first));
    }
    if (sum.on_host) rank_.device.transfer(home, staged);
  }
}

void GradientReducer::gradient_ready(GroupId group) {
  Backend& device = rank_.device;
  const GroupState& state = groups_[group];
  const Tensor whole = gradient(group);
  const bool complete = schedule_.advance(group) && last_micro_batch_;
  if (!whole || (state.in_place_gradient() && !complete)) return;
  device.record(*hand_over_);
  if (complete || !state.adds_to_sum) {
    const OnStream on(device, Stream::collective);
    device.wait(*hand_over_);
    if (state.shard == Shard::none) {
      rank_.peers.all_reduce(whole);
    } else {
      rank_.peers.reduce_scatter(whole);
    }
    device.record(*hand_over_);
  }
  if (state.in_place_gradient()) return;

  const OnStream on(device, state.gradient.on_host ? Stream::download : Stream::collective);
  device.wait(*hand_over_);
  if (state.adds_to_sum) {
    device.transfer(state.gradient, whole);
  } else {
    add_to_sum(group, whole.slice_cols(state.weights.first_owned, state.weights.owned));
  }
  device.record(*std::exchange(open_, nullptr)->free);
  ++turns_[group];
}

// A sum in host RAM comes back whole for this, so that its squares are added in the same order.
void GradientReducer::add_squares(Tensor total) {
  Backend& device = rank_.device;
  join(device, Stream::collective, *hand_over_);
  if (std::ranges::any_of(groups_, [](const GroupState& group) { return group.gradient.on_host; }))
    join(device, Stream::download, *hand_over_);
  device.record(*hand_over_);
  buffers_.forget_all();
  for (const GroupState& group : groups_) {
    if (!group.is_trained()) continue;
    const Tensor share = group.share_of(group.own_gradient, rank_);
    if (!group.gradient.on_host) {
      device.add_sum(total, share, Summand::squares);
      continue;
    }
    const BufferRing::Buffer& buffer = buffers_.take(kNoGroup);
    const Tensor staged = Tensor::dense(buffer.memory, share.dtype, 1, share.cols);
    {
      const OnStream on(device, Stream::upload);
      device.wait(*hand_over_);
      device.wait(*buffer.free);
      device.transfer(staged, share);
      device.record(*buffer.filled);
    }
    device.wait(*buffer.filled);
    device.add_sum(total, staged, Summand::squares);
    device.record(*buffer.free);
  }
}

}  // namespace finetune
