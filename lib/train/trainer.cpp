#include "train/trainer.hpp"

#include <cmath>

namespace finetune {
namespace {

std::vector<GroupState> make_groups(const Rank& rank, const Workload& workload, const Layout& layout) {
  std::vector<GroupState> groups;
  const std::vector<int64_t> queue = offload_queue(*workload.model);
  groups.reserve(queue.size());
  for (size_t id = 0; id < queue.size(); ++id)
    groups.emplace_back(rank, workload.model->groups[id], workload, layout, queue[id]);
  return groups;
}

std::vector<const HeldWeights*> weights_of(const std::vector<GroupState>& groups) {
  std::vector<const HeldWeights*> weights;
  weights.reserve(groups.size());
  for (const GroupState& group : groups) weights.push_back(&group.weights);
  return weights;
}

// It is read once in a micro-batch, so it is sharded and offloaded as readily as the optimizer's state is.
std::unique_ptr<FrozenWeights> frozen_copy_if_needed(const Rank& rank, const Workload& workload, const Layout& layout) {
  if (!workload.objective.has_reference || workload.model->has_adapters()) return nullptr;
  return std::make_unique<FrozenWeights>(rank, *workload.model, [&](const ParameterGroup& group, int64_t place) {
    return WeightForm{.dtype = group.always_fp32() ? DType::f32 : workload.precision,
                      .sharded = group.can_stream() && layout.shard != Shard::none,
                      .on_host = group.can_stream() && place < layout.offloaded[Offload::optimizer]};
  });
}

}  // namespace

Trainer::Trainer(Backend& device, Communicator& peers, const Workload& workload, const Layout& layout,
                 const ArenaSizes& sizes)
    : model_(*workload.model),
      layout_(layout),
      arena_(device, Place::device, sizes.device),
      host_arena_(device, Place::pinned_host, sizes.host),
      rank_{device, peers, arena_, host_arena_},
      groups_(make_groups(rank_, workload, layout)),
      weights_(rank_, model_, weights_of(groups_)),
      gradients_(rank_, model_, groups_),
      optimizer_(rank_, groups_),
      stream_(rank_, groups_),
      pass_{device, arena_, host_arena_, *this, workload.precision},
      transformer_(pass_, model_, layout.slice_tokens, layout.feed_forward_tokens),
      frozen_(frozen_copy_if_needed(rank_, workload, layout)),
      totals_(arena_.take(Use::staging, DType::f32, 1, 2)),
      joined_(device.create_event()) {
  device.zero(totals_);
}

void Trainer::lend_memory(const std::function<void(Tensor)>& use) {
  use(arena_.whole());
  rank_.device.zero(totals_);
}

void Trainer::load(GroupId group, InitialWeights& initial, const StateSource& state) {
  stream_.load(group, initial, state);
  weights_.publish(group);
}

void Trainer::load_reference(GroupId group, InitialWeights& initial) {
  if (frozen_) frozen_->load(group, initial);
}

void Trainer::begin_pass(const PassShape& shape) {
  weights_.begin_pass(shape);
  gradients_.begin_pass(shape);
}

void Trainer::begin_step(uint64_t rounding_key) {
  gradients_.begin_step(derive_key(rounding_key, 0));
  rounding_key_ = derive_key(rounding_key, 1);
}

void Trainer::accumulate(const TokenBatch& batch, BackwardOptions options, bool last) {
  options.recomputed_blocks = layout_.recomputed_blocks;
  options.offloaded_inputs = layout_.offloaded[Offload::activations];
  gradients_.begin_micro_batch(last);
  transformer_.add_loss_and_gradient(totals_.slice_cols(0, 1), batch, options);
}

// The only place where a supervised step makes the host wait. Every rank sees the same sums, so all take the same
// decisions.
StepTotals Trainer::collect_totals() {
  StepTotals totals;
  rank_.peers.all_reduce(totals_);
  rank_.device.download(&totals, totals_);
  rank_.device.zero(totals_);
  return totals;
}

StepTotals Trainer::finish_gradient() {
  gradients_.add_squares(totals_.slice_cols(1, 1));
  return collect_totals();
}

void Trainer::update(OptimizerStep step) {
  optimizer_.begin_step();
  for (GroupId group = 0; group < std::ssize(groups_); ++group) {
    if (!groups_[group].is_trained()) continue;
    step.rounding.key = derive_key(rounding_key_, static_cast<uint64_t>(group));
    optimizer_.update(groups_[group], step);
    weights_.publish(group);
  }
}

void Trainer::discard_gradient() {
  for (const GroupState& group : groups_) {
    if (group.in_place_gradient()) rank_.device.zero(group.in_place_gradient());
  }
}

double Trainer::evaluate(const TokenBatch& batch) {
  transformer_.add_loss(totals_.slice_cols(0, 1), batch);
  join_collectives();
  return collect_totals().loss;
}

std::vector<float> Trainer::score(const TokenBatch& batch, bool as_in_training) {
  return transformer_.score(batch, /*temperature=*/1, as_in_training);
}

std::vector<float> Trainer::score_reference(const TokenBatch& batch, float temperature) {
  Parameters& own = *this;
  const Pass pass{rank_.device,           arena_, host_arena_, frozen_ ? *frozen_ : own, pass_.operand_dtype,
                  /*with_adapters=*/false};
  return Transformer(pass, model_, layout_.slice_tokens, layout_.feed_forward_tokens)
      .score(batch, temperature, /*as_in_training=*/true);
}

void Trainer::generate(int64_t slots, int64_t window, Writing writing, const std::function<void(Decoder&)>& use) {
  const Arena::Scope scope(arena_);
  // Cards of different kinds could choose differently, so the others add nothing to the leader's tokens.
  Decoder decoder(pass_, model_, transformer_, slots, window, [&](Tensor tokens) {
    if (writing == Writing::apart) return;
    join_collectives();
    if (rank_.peers.rank() != 0) rank_.device.zero(tokens);
    rank_.peers.all_reduce(tokens);
  });
  use(decoder);
}

std::string Trainer::find_overflow(std::span<const MicroBatch> batches) {
  const Arena::Scope scope(arena_);
  const Tensor sums = transformer_.take_stream_sums();
  for (const MicroBatch& batch : batches) transformer_.add_stream_sums(sums, batch.tokens);
  join_collectives();
  rank_.peers.all_reduce(sums);
  return transformer_.first_overflow(sums);
}

}  // namespace finetune
