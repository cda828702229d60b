// What every layer needs during one pass over one batch.
#pragma once

#include "backend/arena.hpp"
#include "model/layers/parameters.hpp"

namespace finetune {

struct Pass {
  Backend& device;
  Arena& arena;
  Arena& host_arena;
  Parameters& parameters;
  DType operand_dtype;        // of what GEMMs read; everything else is fp32
  bool with_adapters = true;  // without, a forward pass is that of the base model

  Tensor floats(int64_t rows, int64_t cols) const { return arena.take(Use::activations, DType::f32, rows, cols); }
  Tensor operands(int64_t rows, int64_t cols) const { return arena.take(Use::activations, operand_dtype, rows, cols); }

  // Both are absent for an absent parameter, and the gradient for a frozen one too.
  Tensor weights(const Parameter& parameter) const { return parameter ? parameters.weights(parameter) : Tensor{}; }
  Tensor gradient(const Parameter& parameter) const {
    return parameter ? parameter.within(parameters.gradient(parameter.group)) : Tensor{};
  }

  template <class Body>
  void holding(GroupId group, const Body& body) const {
    parameters.acquire(group);
    body();
    parameters.release(group);
  }
};

}  // namespace finetune
