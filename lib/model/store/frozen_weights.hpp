// The parameters of a model that is only read: for scoring, for generating, or as a reference beside a trained one.
#pragma once

#include <functional>

#include "model/store/weight_prefetcher.hpp"
#include "model/weights/initial_weights.hpp"

namespace finetune {

class FrozenWeights final : public Parameters {
 public:
  // It gets a group's place in the `offload_queue`.
  using FormOf = std::function<WeightForm(const ParameterGroup& group, int64_t place_in_queue)>;

  // `buffers` is as for WeightPrefetcher.
  FrozenWeights(const Rank& rank, const Architecture& model, const FormOf& form_of, int buffers = 2);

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
