// What the model folders that a run writes hold: its result, and the weights of each checkpoint.
#pragma once

#include "model/weights/export.hpp"
#include "run/inputs/corpus.hpp"

namespace finetune {

// `precision` is that in which the run evaluates its weights.
FolderContents result_contents(Job& job, const Corpus& corpus, const InitialWeights& initial, DType precision);
FolderContents checkpoint_contents(Job& job, const Corpus& corpus, const InitialWeights& initial, DType precision);

// That of a trained tensor's master weights, which a checkpoint stores as they are.
DType master_dtype(const Job& job, const std::string& tensor, DType precision);

}  // namespace finetune
