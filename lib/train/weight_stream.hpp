// Loads and saves weights and optimizer state a chunk at a time, so no rank ever holds the model in RAM. What lives in
// host RAM is read and written in place. It crosses the card only to reach the leader from another rank.
#pragma once

#include "model/weights/initial_weights.hpp"
#include "train/group_state.hpp"

namespace finetune {

// Receives a vector's elements from the `first`, on the host.
using VectorSink = std::function<void(int64_t first, Tensor values)>;
// Fills them in. `values` start as zeros.
using StateSource = std::function<void(Field field, int64_t first, Tensor values)>;

class WeightStream {
 public:
  WeightStream(const Rank& rank, const std::vector<GroupState>& groups);

  // Reads the elements that this rank owns, and clears their gradient. With no `state`, the optimizer's is zero.
  void load(GroupId id, InitialWeights& initial, const StateSource& state) const;
  // A collective. Rank 0's `sink` gets every element of a trained group's field once, in no particular order.
  void save(GroupId id, Field field, const VectorSink& sink) const;

 private:
  void store(const GroupState& group, int64_t at, std::span<const float> values) const;
  void load_state(const GroupState& group, Field field, const StateSource& source) const;
  void gather_to_leader(Tensor own, bool on_host, const VectorSink& sink) const;
  Tensor staged(DType dtype, int64_t count) const { return Tensor::dense(staging_.data, dtype, 1, count); }

  Rank rank_;
  const std::vector<GroupState>& groups_;
  Tensor staging_;
};

}  // namespace finetune
