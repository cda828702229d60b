// Moves weights from the model's layout into a GGUF file's, and back so that the file's loss can be measured.
#pragma once

#include "export/formats.hpp"
#include "export/merged_weights.hpp"

namespace finetune {

void write_tensor(GgufWriter& writer, const GgufSource& source, MergedWeights& weights);

// `chosen` is what was exported. It becomes the merged model, which has no adapter, and the reader has its tensors.
std::unique_ptr<WeightReader> read_back(const WrittenGguf& gguf, ChosenModel& chosen);

}  // namespace finetune
