// The model that a run starts from, with its adapter and its tokenizer.
#pragma once

#include "model/chosen_model.hpp"
#include "model/initial_weights.hpp"
#include "train/config.hpp"

namespace finetune {

struct StartingPoint : ChosenModel {
  explicit StartingPoint(const RunConfig& config);
};

}  // namespace finetune
