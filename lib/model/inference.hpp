// A model whose weights are all on one device and frozen, for scoring and generating.
#pragma once

#include "model/continuation.hpp"
#include "model/transformer.hpp"
#include "model/weights/chosen_model.hpp"
#include "model/weights/initial_weights.hpp"

namespace finetune {

struct InferenceShape {
  DType precision = DType::f32;
  int64_t scored_tokens = 0;    // the most in one call of `loss_sum`
  int64_t cached_tokens = 0;    // the longest text that is generated
  std::optional<DType> stored;  // the dtype of the matrices in the model's files, if they share one
};

class InferenceModel final : private Parameters {
 public:
  // What the model takes on `device`, found by a dry run.
  static int64_t planned_bytes(const DeviceInfo& device, const Architecture& model, const InferenceShape& shape);

  // For rows of at most `length` tokens. Throws DoesNotFit before any weight is read.
  static std::unique_ptr<InferenceModel> load(Backend& device, ChosenModel& chosen, InferenceShape shape,
                                              int64_t length);

  InferenceModel(Backend& device, Architecture model, const InferenceShape& shape, int64_t arena_bytes);

  // A loss that is not finite is a RunError.
  double loss_sum(const TokenBatch& batch);
  Continuation continuation();

 private:
  struct Group {
    Tensor weights;
    // If these are present, `weights` is shared with the other blocks and holds whichever was acquired last.
    Tensor nf4_codes;
    Tensor nf4_scales;
  };

  void store(const Group& group, int64_t at, std::span<const float> values);

  void begin_pass(const PassShape&) override {}
  void acquire(GroupId group) override;
  void release(GroupId) override {}
  Tensor weights(GroupId group) override { return groups_[group].weights; }
  Tensor gradient(GroupId) override { return {}; }
  void gradient_ready(GroupId) override {}

  Architecture model_;
  Arena arena_;
  Pass pass_;
  Transformer transformer_;
  KvCache cache_;
  std::vector<Group> groups_;
};

}  // namespace finetune
