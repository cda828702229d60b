// Everything that one rank holds of one group of parameters. The layout decides here, once, what is whole, what is a
// shard and what is in host RAM; the code that uses it only asks which vectors are present, and where.
#pragma once

#include <optional>

#include "model/store/held_weights.hpp"
#include "train/layout.hpp"

namespace finetune {

// The vectors that a group's training depends on: the master weights, and the parts of OptimizerState.
enum class Field { master, first, second, scales };
constexpr std::array<Field, 4> kFields{Field::master, Field::first, Field::second, Field::scales};
constexpr std::array<Field, 3> kStateFields{Field::first, Field::second, Field::scales};

// A group may need more precise state than was asked for.
OptimizerKind optimizer_for(const ParameterGroup& group, OptimizerKind asked);
// Nothing if the optimizer has no such field.
std::optional<DType> state_dtype(OptimizerKind optimizer, Field field);

struct GroupState {
  // `place_in_queue` is the group's in the `offload_queue`.
  GroupState(const Rank& rank, const ParameterGroup& group, const Workload& workload, const Layout& layout,
             int64_t place_in_queue);

  bool is_trained() const { return static_cast<bool>(gradient); }
  // The owned elements. A frozen group has none of these.
  const HeldVector& vector(Field field) const { return vectors.at(static_cast<size_t>(field)); }
  // The copy of the master that the model reads, if they are kept apart.
  HeldVector working() const { return is_trained() && !master_is_read ? weights.own.values : HeldVector{}; }
  // The rank's part of an owned `vector`, if even one that every rank has whole is divided between them.
  HeldVector share_of(const HeldVector& vector, const Rank& rank) const {
    return shard == Shard::none ? HeldVector{rank.shard_of(vector), vector.on_host} : vector;
  }
  // What the model adds to, unless a buffer must stand in for it.
  Tensor in_place_gradient() const { return adds_to_sum && !gradient.on_host ? gradient : HeldVector{}; }

  Shard shard;
  OptimizerKind optimizer;
  bool decays;
  HeldWeights weights;
  bool master_is_read = false;

  HeldVector gradient;      // where micro-batches add up, in the master's dtype
  HeldVector own_gradient;  // its owned elements
  // The model's GEMMs add straight to the sum so far. Otherwise they start each turn from zero in a buffer, which is
  // summed over the ranks and then added to `gradient`.
  bool adds_to_sum = false;

  std::array<HeldVector, kFields.size()> vectors;
};

}  // namespace finetune
