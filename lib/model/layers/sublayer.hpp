// What a block's mixer and its feed-forward have in common. Each is an input projection, a computation of its own and
// an output projection. It declares its parameters when it is built, its saved activations in `start`, and its cache.
#pragma once

#include <memory>

#include "model/layers/linear.hpp"
#include "model/layers/token_batch.hpp"

namespace finetune {

// Each has its own random numbers.
enum class DropoutSite : uint64_t { probabilities, mixer, feed_forward, per_layer };

// A token's keys and values side by side, which one block makes and later ones read too.
struct SharedKv {
  Tensor values;
  Tensor gradient = {};  // fp32: what the later ones add up
};

// What differs from one block or batch to the next, besides the residual stream.
struct LayerInputs {
  const DeviceTokens& tokens;
  Dropout dropout = {};  // with this block's own key
  // When generating: the mixer's cache, in which it fills the rows of these tokens.
  Tensor cache = {};
  int64_t rows = tokens.count();  // fewer for a feed-forward's chunk, or for one text in a recurrent mixer
  // When generating: a recurrent mixer's state for each slot, which it moves on past these tokens.
  Tensor state = {};
  SharedKv shared_kv = {};  // unless there is a cache
  Tensor per_layer = {};  // this block's own embedding of the tokens, which its backward pass replaces by its gradient
  int64_t first_row = 0;  // among `tokens`, if there are fewer `rows`

  Tensor positions() const { return tokens.positions.indices.slice_cols(first_row, rows); }
  LayerInputs chunk(int64_t first, int64_t count) const { return {tokens, dropout.of_rows(first, count), {}, count}; }
  Dropout dropout_at(DropoutSite site) const {
    return {dropout.probability, derive_key(dropout.key, static_cast<uint64_t>(site)), dropout.slots};
  }
};

// One batch's way through a sublayer, with the activations that the backward pass reads. Whatever these calls take from
// the arena lasts until the caller's scope ends.
class SublayerPass {
 public:
  virtual ~SublayerPass() = default;

  struct Backward {
    Tensor projected_gradient;
    Tensor hidden;  // if it was wanted
  };

  // Where the input projection writes.
  virtual Tensor projected() = 0;
  // Works out from that whatever else is saved.
  virtual void forward() = 0;
  // What the output projection reads. It is saved, or else computed now.
  virtual Tensor hidden() = 0;
  // What each row of that is multiplied by, if anything. Only a norm on the output can undo it.
  virtual Tensor hidden_scales() const { return {}; }
  // It may overwrite `hidden_gradient` and the saved activations.
  virtual Backward backward(Tensor hidden_gradient, bool wants_hidden) = 0;
};

class Sublayer {
 public:
  virtual ~Sublayer() = default;

  // Takes the saved activations from the arena. The arguments must outlive the result.
  virtual std::unique_ptr<SublayerPass> start(const Pass& pass, const LayerInputs& inputs) const = 0;
  // What it keeps of each of `capacity` tokens while generating, if anything.
  virtual Tensor take_cache(const Pass& /*pass*/, int64_t /*capacity*/) const { return {}; }
  // How many floats it keeps of a text as a whole. They are zero for no text.
  virtual int64_t state_size() const { return 0; }

  Linear input;
  // Whether its first kernel adds the input projection's bias as it reads, which is cheaper than a GEMM's adding it.
  bool adds_input_bias = false;
  Linear output;
};

}  // namespace finetune
