// A model in llama.cpp's terms: its hyperparameters, and the names and layouts of its tensors.
#pragma once

#include <functional>

#include "formats/gguf_writer.hpp"
#include "model/architecture.hpp"

namespace finetune {

enum class Rearrangement {
  none,
  transposed,
  // transformers rotates the two halves of a head against each other, and llama.cpp's Llama rotates neighbours.
  heads_interleaved
};

struct GgufSource {
  GgufTensor tensor;
  std::string name;  // in the model's files; empty for a tensor that is `computed`
  Rearrangement rearrangement = Rearrangement::none;
  std::vector<float> computed;
  std::function<void(std::span<float>)> rewrite;  // optional: gets the whole tensor, in place of a rearrangement
};

// Refuses a model that llama.cpp cannot run, and warns where it would run it differently.
void add_hyperparameters(GgufMetadata& metadata, const ModelSpec& spec, std::string_view model_name);

// Matrices take `type`. The rest stay f32, as llama.cpp requires.
std::vector<GgufSource> gguf_tensors(const Architecture& model, GgufType type);

}  // namespace finetune
