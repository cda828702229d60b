// The values a run starts from: the model's and an adapter's files, or seeded random numbers. Any range can be read by
// itself, so a rank reads only its shard and nobody holds the whole model in RAM.
#pragma once

#include <functional>
#include <memory>
#include <span>

#include "backend/backend.hpp"
#include "model/architecture.hpp"

namespace finetune {

class InitialWeights {
 public:
  // Checks the files against `model`. Whichever of `base` and `adapter` is null is drawn from the seed.
  InitialWeights(const Architecture& model, ModelSource* base, Adapter* adapter, uint64_t seed = 0);

  // The most elements that `read` hands over at once.
  static constexpr int64_t kChunk = 1 << 20;

  // Calls `take` with successive chunks of a group's elements from `first` to `first + count`, and where each chunk
  // starts in that range. Elements past the group's end are zero.
  void read(GroupId group, int64_t first, int64_t count,
            const std::function<void(int64_t, std::span<const float>)>& take);

  // The dtype that a tensor has in the model's files, and keeps in an export.
  DType stored_dtype(const std::string& name) const;

  // Gives `take` enough of each of the base model's tensors to tell it from another model's. Nothing if it is random.
  void sample_base(const TensorShapes& tensors, const std::function<void(std::span<const float>)>& take);

  // Those of `tokens` whose embedding is as good as zero, which is how some base models leave tokens they never saw.
  std::vector<TokenId> untrained_among(const std::vector<TokenId>& tokens);

 private:
  void make(const TensorPart& part, float* out) const;

  const Architecture& model_;
  std::unique_ptr<WeightReader> base_;
  Adapter* adapter_;
  uint64_t key_;
};

// Stores host floats in a dense device tensor of any floating-point dtype.
void upload_floats(Backend& device, Tensor out, std::span<const float> values);
// Quantises whole blocks of them into an NF4 vector, from its element `at`.
void upload_nf4(Backend& device, Tensor codes, Tensor scales, int64_t at, std::span<const float> values);

}  // namespace finetune
