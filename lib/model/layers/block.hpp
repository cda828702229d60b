// The transformer block: a mixer and then a feed-forward, each inside a residual connection. Training, activation
// checkpointing, evaluation and generation all run this one forward pass.
#pragma once

#include "model/layers/residual.hpp"

namespace finetune {

class LayerBuilder;

struct Block {
  // Declares the parameters of the model's layer `index`, in a new group.
  Block(LayerBuilder& builder, int64_t index);

  GroupId group;
  Residual mixer;
  Residual feed_forward;
};

// One batch's way through a block.
class BlockPass {
 public:
  // Takes the saved activations for a residual stream like `x` from the arena. The arguments must outlive this.
  BlockPass(const Pass& pass, const Block& block, const LayerInputs& inputs, Tensor x)
      : block_(block),
        inputs_(inputs),
        mixer_(pass, block.mixer, inputs),
        feed_forward_(pass, block.feed_forward, inputs),
        x_(x),
        mixed_(pass.floats(x.rows, x.cols)) {}

  // `out` may be `x`, or absent when only the saved activations are wanted.
  void forward(Tensor out) {
    mixer_.forward(mixed_, x_);
    feed_forward_.forward(out, mixed_);
  }

  // Turns `gradient` from that of `out` into that of `x`, and uses up the saved activations. `earlier` is of the
  // last branch of the block before, if there is one.
  void backward(const StreamGradient& gradient, const BranchGradient& earlier) {
    feed_forward_.backward(gradient, mixed_, block_.mixer.branch_gradient(gradient.branch, inputs_));
    mixer_.backward(gradient, x_, earlier);
  }

 private:
  const Block& block_;
  const LayerInputs& inputs_;
  ResidualPass mixer_;
  ResidualPass feed_forward_;
  Tensor x_;
  Tensor mixed_;  // the residual stream between the two
};

}  // namespace finetune
