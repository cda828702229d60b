// LayerNorm and RMSNorm. Both read the fp32 residual stream.
#pragma once

#include "model/layers/pass.hpp"

namespace finetune {

struct NormLayer {
  Parameter weight;  // absent where there is no norm
  Parameter bias;    // optional
  float epsilon = 0;
  NormKind kind = NormKind::layer;
  float weight_offset = 0;

  Norm weights(const Pass& pass) const {
    return {pass.weights(weight), pass.weights(bias), epsilon, kind, weight_offset};
  }

  // Returns the normalised operands, taken from the arena.
  Tensor forward(const Pass& pass, Tensor statistics, Tensor x) const {
    const Tensor normed = pass.operands(x.rows, x.cols);
    pass.device.norm(normed, statistics, x, weights(pass));
    return normed;
  }

  // Adds to the layer's own gradients and to the input's.
  void backward(const Pass& pass, Tensor x_gradient, Tensor out_gradient, Tensor statistics, Tensor x,
                const NormByproducts& byproducts = {}) const {
    pass.device.norm_backward(x_gradient, {pass.gradient(weight), pass.gradient(bias)}, out_gradient, statistics, x,
                              weights(pass), byproducts);
  }
};

}  // namespace finetune
