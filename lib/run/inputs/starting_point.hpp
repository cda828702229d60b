// The model that a run starts from, with its adapter and its tokenizer.
#pragma once

#include "model/weights/chosen_model.hpp"
#include "model/weights/initial_weights.hpp"
#include "run/config/config.hpp"

namespace finetune {

struct StartingPoint : ChosenModel {
  explicit StartingPoint(const RunConfig& config);

  // Why LoRA cannot train more tokens' rows, with the remedy.
  std::optional<std::string> obstacle_to_training_tokens() const;
};

}  // namespace finetune
