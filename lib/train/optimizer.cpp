#include "train/optimizer.hpp"

#include <algorithm>

namespace finetune {
namespace {

// Large enough to run the bus at full speed, small enough to cost the device about 100 MiB.
constexpr int64_t kMaxChunk = 4 << 20;

// Places in `Vectors`. The first is only read, and the second only written.
constexpr size_t kGradient = 0;
constexpr size_t kWorking = 1;

}  // namespace

Optimizer::Vectors Optimizer::vectors_of(const GroupState& group, int64_t first, int64_t count) {
  return {group.own_gradient.part(first, count),
          group.working().part(first, count),
          group.vector(Field::master).part(first, count),
          group.vector(Field::first).part(first, count),
          group.vector(Field::second).part(first, count),
          group.vector(Field::scales).part(2 * first / kQuantisationBlock, 2 * count / kQuantisationBlock)};
}

bool Optimizer::streams(const GroupState& group) {
  return std::ranges::any_of(vectors_of(group, 0, 0), &HeldVector::on_host);
}

Optimizer::Optimizer(const Rank& rank, const std::vector<GroupState>& groups)
    : device_(rank.device), gradients_final_(device_.create_event()) {
  for (const GroupState& group : groups) {
    // At least a few chunks to a group, or nothing would overlap.
    if (streams(group)) chunk_ = std::max(chunk_, round_up(ceil_div(group.weights.owned, 4), kQuantisationBlock));
  }
  if (chunk_ == 0) return;
  chunk_ = std::min(chunk_, kMaxChunk);

  std::array<int64_t, std::tuple_size_v<Vectors>> bytes{};
  for (const GroupState& group : groups) {
    const Vectors vectors = vectors_of(group, 0, std::min(chunk_, group.weights.owned));
    for (size_t i = 0; i < bytes.size(); ++i) {
      if (vectors[i].on_host) bytes[i] = std::max(bytes[i], vectors[i].bytes());
    }
  }
  stages_.resize(2);
  for (Stage& stage : stages_) {
    for (size_t i = 0; i < bytes.size(); ++i) stage.memory[i] = rank.take(Use::staging, DType::u8, bytes[i], false);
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

void Optimizer::apply(const Vectors& vectors, OptimizerStep step, int64_t first) {
  const auto& [gradient, working, master, first_moment, second_moment, scales] = vectors;
  step.rounding = step.rounding.from(first);
  device_.update(master, working, gradient, {first_moment, second_moment, scales}, step);
}

void Optimizer::update_chunk(const GroupState& group, const OptimizerStep& step, int64_t first, int64_t count) {
  const Stage& stage = stages_[turn_++ % stages_.size()];
  const Vectors home = vectors_of(group, first, count);
  Vectors staged = home;
  {
    const OnStream on(device_, Stream::upload);
    device_.wait(*stage.free);
    for (size_t i = 0; i < home.size(); ++i) {
      if (!home[i].on_host) continue;
      staged[i] = {Tensor::dense(stage.memory[i].data, home[i].dtype, 1, home[i].cols)};
      if (i != kWorking) device_.transfer(staged[i], home[i]);
    }
    apply(staged, step, first);
    device_.record(*stage.updated);
  }
  const OnStream on(device_, Stream::download);
  device_.wait(*stage.updated);
  for (size_t i = 0; i < home.size(); ++i) {
    if (home[i].on_host && i != kGradient) device_.transfer(home[i], staged[i]);
  }
  device_.record(*stage.free);
}

void Optimizer::update(const GroupState& group, OptimizerStep step) {
  const HeldWeights& weights = group.weights;
  step.kind = group.optimizer;
  step.rounding.first = weights.first_owned;
  if (!group.decays) step.weight_decay = 0;
  const bool streamed = streams(group);
  for (int64_t first = 0; streamed && first < weights.owned; first += chunk_) {
    update_chunk(group, step, first, std::min(chunk_, weights.owned - first));
  }
  if (!streamed) apply(vectors_of(group, 0, weights.owned), step, 0);
  {
    const OnStream on(device_, streamed ? Stream::upload : Stream::compute);
    if (group.in_place_gradient()) device_.zero(group.in_place_gradient());
    device_.record(*weights.updated);
  }
  if (!weights.form.on_host) return;
  const OnStream on(device_, Stream::download);
  device_.wait(*weights.updated);
  device_.record(*weights.updated);
}

}  // namespace finetune
