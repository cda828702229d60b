// What a block's mixer and its feed-forward have in common. Each is an input projection, a computation of its own and
// an output projection. It declares its parameters when it is built, its saved activations in `start`, and its cache.
#pragma once

#include <memory>

#include "model/layers/linear.hpp"
#include "model/layers/token_batch.hpp"

namespace finetune {

// Each has its own random numbers.
enum class DropoutSite : uint64_t { probabilities, mixer, feed_forward };

// What differs from one block or batch to the next, besides the residual stream.
struct LayerInputs {
  const DeviceTokens& tokens;
  Dropout dropout = {};  // with this block's own key
  // When generating: the mixer's cache up to and including these tokens, whose rows it fills.
  Tensor cache = {};

  Dropout dropout_at(DropoutSite site) const {
    return {dropout.probability, derive_key(dropout.key, static_cast<uint64_t>(site)), dropout.slots};
  }
};

// One batch's way through a sublayer, with the activations that the backward pass reads. Whatever these calls take from
// the arena lasts until the caller's scope ends.
class SublayerPass {
 public:
  virtual ~SublayerPass() = default;

  // Runs the input projection, and saves what the other calls need.
  virtual void forward(Tensor normed) = 0;
  // What the output projection reads. It is saved, or else recomputed now.
  virtual Tensor hidden() = 0;
  // Room for the gradient of `hidden`, which is `hidden` itself if `backward` does not read that.
  virtual Tensor take_hidden_gradient(Tensor hidden) = 0;
  // Returns the gradient of each part of the input projection. It may overwrite the saved activations.
  virtual std::vector<Tensor> backward(Tensor hidden_gradient) = 0;
};

class Sublayer {
 public:
  virtual ~Sublayer() = default;

  // Takes the saved activations from the arena. The arguments must outlive the result.
  virtual std::unique_ptr<SublayerPass> start(const Pass& pass, const LayerInputs& inputs) const = 0;
  // What it keeps of each of `capacity` tokens while generating, if anything.
  virtual Tensor take_cache(const Pass& /*pass*/, int64_t /*capacity*/) const { return {}; }

  Linear input;
  Linear output;
};

}  // namespace finetune
