// The pre-norm residual connection round a sublayer: out = x + scale * dropout(sublayer(norm(x))).
#pragma once

#include "model/layers/norm.hpp"
#include "model/layers/sublayer.hpp"

namespace finetune {

struct Residual {
  // What turns the stream's gradient into this branch's, which is kept in `values`.
  BranchGradient branch_gradient(Tensor values, const LayerInputs& inputs) const {
    return {values, inputs.dropout_at(dropout_site), scale};
  }

  NormLayer norm;
  std::shared_ptr<const Sublayer> sublayer;
  DropoutSite dropout_site = DropoutSite::mixer;
  float scale = 1;
};

// The gradient of the residual stream, at whatever depth the backward pass has reached.
struct StreamGradient {
  Tensor stream;  // fp32
  Tensor branch;  // that of the last branch before this depth, as an operand
};

// One batch's way through it. The residual stream is fp32.
class ResidualPass {
 public:
  // Takes the saved activations from the arena. The arguments must outlive this.
  ResidualPass(const Pass& pass, const Residual& layer, const LayerInputs& inputs);

  // `out` is not `x`. It is absent when only the saved activations are wanted.
  void forward(Tensor out, Tensor x);
  // Turns `gradient` from that of `out` into that of `x`. `earlier` is of the branch before this one, if there is one.
  void backward(const StreamGradient& gradient, Tensor x, const BranchGradient& earlier);

 private:
  const Pass& pass_;
  const Residual& layer_;
  Dropout dropout_;
  Tensor statistics_;
  LinearPass input_;
  std::unique_ptr<SublayerPass> sublayer_;
  LinearPass output_;
};

}  // namespace finetune
