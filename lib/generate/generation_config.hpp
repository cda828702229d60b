// A model's own settings for generating, read as transformers reads them.
#pragma once

#include "generate/generator.hpp"
#include "model/families/model_config.hpp"

namespace finetune {

// What the user asked for, which overrides the model's settings.
struct GenerationFlags {
  std::optional<int64_t> max_new_tokens;
  std::optional<double> temperature;
  std::optional<int64_t> top_k;
  std::optional<double> top_p;
  std::optional<double> min_p;
  std::optional<double> repetition_penalty;
  std::vector<std::string> stops;
};

// generation_config.json, or config.json for a model that has none.
ModelConfig read_generation_config(ModelSource& source);

// Leaves the seed and the end tokens to the caller. `usual_new_tokens` counts when nothing else limits the length.
GenerationOptions settle_generation(const ModelConfig& config, const GenerationFlags& flags, int64_t usual_new_tokens);

// Refuses a setting that would change the text under `options` and is not implemented.
void check_honoured(const ModelConfig& config, const GenerationOptions& options);

}  // namespace finetune
