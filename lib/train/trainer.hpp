// One rank's model, gradients and optimizer, in memory that is allocated once. The planner runs this same class on the
// dry-run back end. Every rank makes the same calls.
#pragma once

#include "model/decoder.hpp"
#include "model/store/frozen_weights.hpp"
#include "model/store/weight_prefetcher.hpp"
#include "train/gradient_reducer.hpp"
#include "train/micro_batches.hpp"
#include "train/optimizer.hpp"
#include "train/weight_stream.hpp"

namespace finetune {

// Sums over all ranks.
struct StepTotals {
  float loss = 0;
  float gradient_squares = 0;
};

// Whether every rank writes the same texts and takes the leader's tokens, or each writes its own.
enum class Writing { together, apart };

class Trainer final : private Parameters {
 public:
  Trainer(Backend& device, Communicator& peers, const Workload& workload, const Layout& layout,
          const ArenaSizes& sizes);

  // Before `load`, the device memory holds nothing yet, and `use` may overwrite it.
  void lend_memory(const std::function<void(Tensor)>& use);

  GroupId count_groups() const { return narrow<GroupId>(groups_.size()); }
  // A group at a time, so that the caller can show it is alive. Call `synchronize` on the device before `save`.
  void load(GroupId group, InitialWeights& initial, const StateSource& state);
  // The same for the frozen copy that a reference needs when there are no adapters. Does nothing without one.
  void load_reference(GroupId group, InitialWeights& initial);
  void save(GroupId group, Field field, Writers writers, const VectorSink& sink) {
    stream_.save(group, field, writers, sink);
  }

  // A step is gradient accumulation: `begin_step`, `accumulate` for each micro-batch, `finish_gradient`, and then
  // `update` or `discard_gradient`. The layout fills in its part of `options`.
  void begin_step(uint64_t rounding_key);
  void accumulate(const TokenBatch& batch, BackwardOptions options, bool last);
  StepTotals finish_gradient();
  void update(OptimizerStep step);
  void discard_gradient();

  // The loss summed over every rank's `batch`.
  double evaluate(const TokenBatch& batch);

  // The log-probabilities of this rank's targets. With `as_in_training`, the logits are rounded as they are there.
  std::vector<float> score(const TokenBatch& batch, bool as_in_training);
  // The same under the reference: the base with the adapters off, or else the frozen copy.
  std::vector<float> score_reference(const TokenBatch& batch, float temperature);

  // Lends `use` the model, for `slots` texts of up to `window` tokens.
  void generate(int64_t slots, int64_t window, Writing writing, const std::function<void(Decoder&)>& use);

  // The first module whose output is not finite, for any rank's `batches`; or else the head.
  std::string find_overflow(std::span<const MicroBatch> batches);

  const MemoryUse& device_peak() const { return arena_.peak(); }
  const MemoryUse& host_peak() const { return host_arena_.peak(); }

 private:
  void begin_pass(const PassShape& shape) override;
  void acquire(GroupId group) override { weights_.acquire(group); }
  void release(GroupId group) override { weights_.release(group); }
  Tensor weights(const Parameter& parameter) override { return weights_.weights(parameter); }
  Tensor gradient(GroupId group) override { return gradients_.gradient(group); }
  void gradient_ready(GroupId group) override { gradients_.gradient_ready(group); }

  // Every collective so far comes before the next on the compute stream.
  void join_collectives() { join(rank_.device, Stream::collective, *joined_); }
  StepTotals collect_totals();

  const Architecture& model_;
  Layout layout_;
  Arena arena_;
  Arena host_arena_;
  Rank rank_;
  std::vector<GroupState> groups_;
  WeightPrefetcher weights_;
  GradientReducer gradients_;
  Optimizer optimizer_;
  WeightStream stream_;
  Pass pass_;
  Transformer transformer_;
  std::unique_ptr<FrozenWeights> frozen_;
  Tensor totals_;  // a StepTotals
  std::unique_ptr<Event> joined_;
  uint64_t rounding_key_ = 0;
};

}  // namespace finetune
