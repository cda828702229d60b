// The values a run starts from: the model's and an adapter's files, or seeded random numbers. Any range can be read by
// itself, so a rank reads only its shard and nobody holds the whole model in RAM.
#pragma once

#include <functional>
#include <memory>
#include <span>

#include "model/weights/model_weights.hpp"

namespace finetune {

class InitialWeights {
 public:
  // Checks the files against `model`. Whichever of `base` and `adapter` is null is drawn from the seed.
  InitialWeights(const Architecture& model, ModelSource* base, Adapter* adapter, uint64_t seed = 0);
  // For inference on weights that are not a model's files.
  InitialWeights(const Architecture& model, WeightReader& weights) : InitialWeights(model, nullptr, nullptr) {
    stand_in_ = &weights;
  }

  // A group's elements from the `first`. Those past its end are zero.
  void read(GroupId group, int64_t first, std::span<float> values);
  // Whether several threads may call that at once.
  bool reads_in_parallel() const;

  // The dtype that a tensor has in the model's files, and keeps in an export.
  DType stored_dtype(const std::string& name) const;

  // Null if the weights are random.
  const std::shared_ptr<ModelWeights>& base() const { return base_; }

  // Gives `take` enough of each of the base model's tensors to tell it from another model's. Nothing if it is random.
  void sample_base(const TensorShapes& tensors, const std::function<void(std::span<const float>)>& take);

  // Those of `tokens` whose embedding is as good as zero, which is how some base models leave tokens they never saw.
  std::vector<TokenId> untrained_among(const std::vector<TokenId>& tokens);

 private:
  void make(const TensorPart& part, float* out) const;

  const Architecture& model_;
  std::shared_ptr<ModelWeights> base_;
  Adapter* adapter_;
  uint64_t key_;
  WeightReader* stand_in_ = nullptr;
};

}  // namespace finetune
