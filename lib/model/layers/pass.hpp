// What every layer needs during one pass over one batch, and the layers that are a single operation.
#pragma once

#include "backend/arena.hpp"
#include "model/layers/parameters.hpp"

namespace finetune {

struct Pass {
  Backend& device;
  Arena& arena;
  Parameters& parameters;
  DType operand_dtype;  // of what GEMMs read; everything else is fp32

  Tensor floats(int64_t rows, int64_t cols) const { return arena.take(Use::activations, DType::f32, rows, cols); }
  Tensor operands(int64_t rows, int64_t cols) const { return arena.take(Use::activations, operand_dtype, rows, cols); }

  Tensor weights(const Parameter& parameter) const;
  Tensor gradient(const Parameter& parameter) const;
  Norm weights(const NormLayer& layer) const;

  template <class Body>
  void holding(GroupId group, GroupId next, const Body& body) const {
    parameters.acquire(group, next);
    body();
    parameters.release(group);
  }

  void forward(const Linear& layer, Tensor out, Tensor x) const;
  // Leaves the bias to the operation that reads `biased(layer, out)`.
  void forward_without_bias(const Linear& layer, Tensor out, Tensor x) const;
  Biased biased(const Linear& layer, Tensor out) const { return {out, weights(layer.bias)}; }
  // Adds to the layer's own gradients, and only then writes or adds the input's, so `x_gradient` may be `x`.
  void backward(const Linear& layer, Tensor x_gradient, Write write, Tensor out_gradient, Tensor x) const;

  // Returns the normalised operands, taken from the arena.
  Tensor forward(const NormLayer& layer, Tensor statistics, Tensor x) const;
  // Adds to the layer's own gradients and to the input's.
  void backward(const NormLayer& layer, Tensor x_gradient, Tensor out_gradient, Tensor statistics, Tensor x) const;
};

}  // namespace finetune
