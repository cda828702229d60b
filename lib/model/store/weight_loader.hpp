// Reads the weights that a rank owns into the form that it holds them in. Several threads each read and convert a
// chunk, so nobody holds the model in RAM. What lives in host RAM is written in place, and never crosses the card.
#pragma once

#include "model/store/held_weights.hpp"
#include "model/weights/initial_weights.hpp"

namespace finetune {

struct LoadOptions {
  HeldVector master = {};  // also gets the weights, if it is kept apart from them
  // For 16-bit master weights from a checkpoint in another dtype, whose small updates would otherwise be rounded away.
  bool rounds_stochastically = false;
};

void load_weights(const Rank& rank, InitialWeights& initial, GroupId group, const HeldWeights& held,
                  const LoadOptions& options = {});

}  // namespace finetune
