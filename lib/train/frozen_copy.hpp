// The weights that a run began with, kept beside those that it trains. They are read once in a micro-batch, so they are
// sharded and offloaded as readily as the optimizer's state is.
#pragma once

#include "model/store/weight_prefetcher.hpp"
#include "model/weights/initial_weights.hpp"
#include "train/layout.hpp"

namespace finetune {

class FrozenCopy final : public Parameters {
 public:
  FrozenCopy(const Rank& rank, const Workload& workload, const Layout& layout);

  void load(GroupId group, InitialWeights& initial);

  void begin_pass(const PassShape& shape) override { weights_.begin_pass(shape); }
  void acquire(GroupId group) override { weights_.acquire(group); }
  void release(GroupId group) override { weights_.release(group); }
  Tensor weights(const Parameter& parameter) override { return weights_.weights(parameter); }
  Tensor gradient(GroupId) override { return {}; }
  void gradient_ready(GroupId) override {}

 private:
  Rank rank_;
  std::vector<HeldWeights> groups_;
  WeightPrefetcher weights_;
};

}  // namespace finetune
