// A model with frozen weights, for scoring and generating on one device. What does not fit there streams from host RAM.
#pragma once

#include "model/decoder.hpp"
#include "model/store/frozen_weights.hpp"
#include "model/weights/chosen_model.hpp"
#include "model/weights/initial_weights.hpp"

namespace finetune {

struct InferenceShape {
  DType precision = DType::f32;
  int64_t scored_tokens = 0;    // the most in one call of `loss_sum`
  int64_t cached_tokens = 0;    // the longest text that is generated
  std::optional<DType> stored;  // the dtype of the matrices in the model's files, if they share one
  int64_t slots = 1;            // the most texts that are generated at once; `load` may take fewer
};

// None of these changes a result beyond rounding.
struct InferenceLayout {
  int64_t offloaded_groups = 0;  // from the head of the `offload_queue`
  bool lean = false;             // one buffer instead of two, and the feed-forward in chunks
};

class InferenceModel {
 public:
  // What the model takes on `device` when all of it is there, found by a dry run.
  static int64_t planned_bytes(const DeviceInfo& device, const Architecture& model, const InferenceShape& shape);

  // For rows of at most `length` tokens, in arenas no larger than `room`. A card that cannot hold the model even with
  // the host's help gets it in NF4, unless the user chose the base. Throws DoesNotFit before any weight is read.
  // `weights`, if not null, stand in for the model's files.
  static std::unique_ptr<InferenceModel> load(Backend& device, const ArenaSizes& room, ChosenModel& chosen,
                                              InferenceShape shape, int64_t length, WeightReader* weights = nullptr);

  InferenceModel(Backend& device, Architecture model, const InferenceShape& shape, const InferenceLayout& layout,
                 const ArenaSizes& sizes);

  // A loss that is not finite is a RunError.
  double loss_sum(const TokenBatch& batch);
  // Needs `cached_tokens`.
  Decoder& decoder() { return *decoder_; }

  ArenaSizes peaks() const { return {arena_.peak().total(), host_arena_.peak().total()}; }

 private:
  Architecture model_;
  SoloCommunicator alone_;
  Arena arena_;
  Arena host_arena_;
  Rank rank_;
  FrozenWeights weights_;
  Pass pass_;
  Transformer transformer_;
  std::optional<Decoder> decoder_;
};

}  // namespace finetune
