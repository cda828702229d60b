// The model that a run starts from, with its adapter and its tokenizer.
#pragma once

#include "model/initial_weights.hpp"
#include "train/config.hpp"

namespace finetune {

struct StartingPoint {
  explicit StartingPoint(const RunConfig& config);

  // Where the tokenizer and the chat template come from.
  ModelSource& tokenizer_source() { return source; }

  ModelSource source;
  ModelSpec spec;
  std::optional<Adapter> starting_adapter;
  LoraSpec lora;
};

}  // namespace finetune
