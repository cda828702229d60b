#include "train/optimizer.hpp"

#include <algorithm>

namespace finetune {
namespace {

// Large enough to run the bus at full speed, small enough to cost the device about 100 MiB.
constexpr int64_t kMaxChunk = 4 << 20;

}  // namespace

Optimizer::Vectors Optimizer::host_vectors(const GroupState& group, int64_t first, int64_t count) {
  const OptimizerState& state = group.state;
  return {group.master_on_host ? group.master.slice_cols(first, count) : Tensor{}, state.first.slice_cols(first, count),
          state.second.slice_cols(first, count),
          state.scales.slice_cols(2 * first / kQuantisationBlock, 2 * count / kQuantisationBlock)};
}

Optimizer::Optimizer(const Rank& rank, const std::vector<GroupState>& groups)
    : device_(rank.device), gradients_final_(device_.create_event()) {
  for (const GroupState& group : groups) {
    // At least a few chunks to a group, or nothing would overlap.
    if (group.state_on_host) chunk_ = std::max(chunk_, round_up(ceil_div(group.owned, 4), kQuantisationBlock));
  }
  if (chunk_ == 0) return;
  chunk_ = std::min(chunk_, kMaxChunk);

  std::array<int64_t, std::tuple_size_v<Vectors>> bytes{};
  for (const GroupState& group : groups) {
    if (!group.state_on_host) continue;
    const Vectors vectors = host_vectors(group, 0, std::min(chunk_, group.owned));
    for (size_t i = 0; i < bytes.size(); ++i) bytes[i] = std::max(bytes[i], vectors[i].bytes());
  }
  stages_.resize(2);
  for (Stage& stage : stages_) {
    for (size_t i = 0; i < bytes.size(); ++i) stage.memory[i] = rank.arena.take(Use::staging, DType::u8, 1, bytes[i]);
    stage.updated = device_.create_event();
    stage.free = device_.create_event();
  }
}

void Optimizer::begin_step() {
  if (stages_.empty()) return;
  device_.record(*gradients_final_);
  const OnStream on(device_, Stream::upload);
  device_.wait(*gradients_final_);
  // The last step's state must be back in host RAM before it is read again.
  for (const Stage& stage : stages_) device_.wait(*stage.free);
}

void Optimizer::update_chunk(const GroupState& group, const OptimizerStep& step, int64_t first, int64_t count) {
  const Stage& stage = stages_[turn_++ % stages_.size()];
  const Vectors home = host_vectors(group, first, count);
  Vectors staged;
  {
    const OnStream on(device_, Stream::upload);
    device_.wait(*stage.free);
    for (size_t i = 0; i < home.size(); ++i) {
      if (!home[i]) continue;
      staged[i] = Tensor::dense(stage.memory[i].data, home[i].dtype, 1, home[i].cols);
      device_.transfer(staged[i], home[i]);
    }
    device_.update(staged[0] ? staged[0] : group.master.slice_cols(first, count),
                   group.working.slice_cols(first, count), group.update_gradient.slice_cols(first, count),
                   {staged[1], staged[2], staged[3]}, step);
    device_.record(*stage.updated);
  }
  const OnStream on(device_, Stream::download);
  device_.wait(*stage.updated);
  for (size_t i = 0; i < home.size(); ++i) {
    if (home[i]) device_.transfer(home[i], staged[i]);
  }
  device_.record(*stage.free);
}

void Optimizer::update(const GroupState& group, OptimizerStep step) {
  step.kind = group.optimizer;
  if (!group.decays) step.weight_decay = 0;
  if (group.state_on_host) {
    for (int64_t first = 0; first < group.owned; first += chunk_) {
      update_chunk(group, step, first, std::min(chunk_, group.owned - first));
    }
  } else {
    device_.update(group.master, group.working, group.update_gradient, group.state, step);
  }
  const OnStream on(device_, group.state_on_host ? Stream::upload : Stream::compute);
  device_.zero(group.summed_gradient());
  device_.record(*group.updated);
}

}  // namespace finetune
