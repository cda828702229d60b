// The transformer block: a mixer and then a feed-forward, each inside a residual connection. Training, activation
// checkpointing, evaluation and generation all run this one forward pass.
#pragma once

#include <optional>

#include "model/layers/residual.hpp"

namespace finetune {

class LayerBuilder;

struct Block {
  // Declares the parameters of the model's layer `index`, in a new group.
  Block(LayerBuilder& builder, int64_t index);

  GroupId group;
  Residual mixer;
  Residual feed_forward;
  // These are optional, and come in this order. With them, every branch has an output norm.
  std::optional<Residual> per_layer;
  Parameter stream_scalar;
};

// One batch's way through a block.
class BlockPass {
 public:
  // Takes the saved activations for a residual stream like `x` from the arena. The arguments must outlive this.
  //
  // A feed-forward's activations are the largest. With `chunk_tokens` above 0, it takes so many tokens at a time and
  // saves nothing, and the backward pass recomputes each chunk.
  BlockPass(const Pass& pass, const Block& block, const LayerInputs& inputs, Tensor x, int64_t chunk_tokens = 0);

  // `out` may be `x`, or absent when only the saved activations are wanted.
  void forward(Tensor out);
  // Turns `gradient` from that of `out` into that of `x`, and uses up the saved activations. `earlier` is of the
  // last branch of the block before, if there is one.
  void backward(const StreamGradient& gradient, const BranchGradient& earlier);

 private:
  void feed_forward(Tensor out);
  // Calls body(the feed-forward's pass, its inputs, the first row) for each chunk.
  template <class Body>
  void for_each_chunk(const Body& body) const;

  const Pass& pass_;
  const Block& block_;
  const LayerInputs& inputs_;
  int64_t chunk_tokens_;
  ResidualPass mixer_;
  std::optional<ResidualPass> feed_forward_;  // unless it runs in chunks
  Tensor x_;
  Tensor mixed_;  // the residual stream between the two
  std::optional<ResidualPass> per_layer_;
  Tensor fed_;  // its input
};

}  // namespace finetune
