// The pre-norm residual connection round a sublayer: out = x + scale * dropout(sublayer(norm(x))).
#pragma once

#include "model/layers/norm.hpp"
#include "model/layers/sublayer.hpp"

namespace finetune {

struct Residual {
  NormLayer norm;
  std::shared_ptr<const Sublayer> sublayer;
  DropoutSite dropout_site = DropoutSite::mixer;
  float scale = 1;
};

// One batch's way through it. The residual stream and its gradient are fp32.
class ResidualPass {
 public:
  // Takes the saved activations from the arena. The arguments must outlive this.
  ResidualPass(const Pass& pass, const Residual& layer, const LayerInputs& inputs);

  // `out` may be `x`, or absent when only the saved activations are wanted.
  void forward(Tensor out, Tensor x) const;
  // Turns `gradient` from that of `out` into that of `x`.
  void backward(Tensor gradient, Tensor x) const;

 private:
  const Pass& pass_;
  const Residual& layer_;
  Dropout dropout_;
  Tensor statistics_;
  std::unique_ptr<SublayerPass> sublayer_;
};

}  // namespace finetune
