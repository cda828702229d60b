// The residual connection round a sublayer: out = x + scale * dropout(output_norm(sublayer(norm(x)))).
#pragma once

#include "model/layers/norm.hpp"
#include "model/layers/sublayer.hpp"

namespace finetune {

struct Residual {
  // What turns the stream's gradient into this branch's, which is kept in `values`. An output norm starts from the
  // stream's own instead, which may be too small for 16 bits.
  BranchGradient branch_gradient(Tensor values, const LayerInputs& inputs) const {
    return output_norm.weight ? BranchGradient{} : BranchGradient{values, inputs.dropout_at(dropout_site), scale};
  }

  NormLayer norm;  // optional if this branch and the one before have output norms
  std::shared_ptr<const Sublayer> sublayer;
  DropoutSite dropout_site = DropoutSite::mixer;
  float scale = 1;
  NormLayer output_norm = {};  // optional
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
  bool adds_plainly() const { return dropout_.probability == 0 && layer_.scale == 1; }
  Tensor as_operand(Tensor x) const;
  void add_normed_output(Tensor out, Tensor x);
  void output_norm_backward(const StreamGradient& gradient);

  const Pass& pass_;
  const Residual& layer_;
  Dropout dropout_;
  Tensor statistics_;
  LinearPass input_;
  std::unique_ptr<SublayerPass> sublayer_;
  LinearPass output_;
  // What an output norm saves. Its input is fp32, because Gemma's passes fp16's range.
  Tensor branch_;
  Tensor branch_statistics_;
};

}  // namespace finetune
