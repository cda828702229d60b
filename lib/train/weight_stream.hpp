// Loads and saves a rank's weights and optimizer state a chunk at a time, so no rank ever holds the model in RAM. What
// lives in host RAM is read and written in place.
#pragma once

#include "model/weights/initial_weights.hpp"
#include "train/group_state.hpp"

namespace finetune {

// Receives a vector's elements from the `first`, on the host.
using VectorSink = std::function<void(int64_t first, Tensor values)>;
// Fills them in. `values` start as zeros.
using StateSource = std::function<void(Field field, int64_t first, Tensor values)>;

// Whose sinks get the elements.
enum class Writers { every_rank, leader };

class WeightStream {
 public:
  WeightStream(const Rank& rank, const std::vector<GroupState>& groups);

  // Reads the elements that this rank owns, and clears their gradient. With no `state`, the optimizer's is zero.
  void load(GroupId id, InitialWeights& initial, const StateSource& state) const;
  // The sinks get every element of a trained group's field once, in no particular order. With the leader alone, this is
  // a collective.
  void save(GroupId id, Field field, Writers writers, const VectorSink& sink) const;

 private:
  void load_state(const GroupState& group, Field field, const StateSource& source) const;
  void gather_to_leader(Tensor part, const HeldVector& own, int64_t first, const VectorSink& sink) const;

  Rank rank_;
  const std::vector<GroupState>& groups_;
  Tensor staging_;
};

}  // namespace finetune
