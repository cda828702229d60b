#include "model/layers/pass.hpp"

namespace finetune {
namespace {

Tensor part_of(Tensor group, const Parameter& parameter) {
  return group.slice_cols(parameter.offset, parameter.rows * parameter.cols).reshape(parameter.rows, parameter.cols);
}

// x A^T, taken from the arena. It is small and cheap, so the backward pass makes it again.
Tensor reduce_rank(const Pass& pass, const Linear& layer, Tensor x) {
  const Tensor low = pass.operands(x.rows, layer.lora_a.rows);
  pass.device.matmul(low, x, pass.weights(layer.lora_a), {.transpose_b = true});
  return low;
}

void multiply(const Pass& pass, const Linear& layer, Tensor out, Tensor x, Tensor bias) {
  pass.device.matmul(out, x, pass.weights(layer.weight), {.transpose_b = !layer.input_major, .bias = bias});
  if (!layer.lora_a) return;
  const Arena::Scope scope(pass.arena);
  pass.device.matmul(out, reduce_rank(pass, layer, x), pass.weights(layer.lora_b),
                     {.transpose_b = true, .write = Write::add, .scale = layer.lora_scale});
}

// Adds to A's and B's gradients, and returns that of x A^T.
Tensor adapter_backward(const Pass& pass, const Linear& layer, Tensor out_gradient, Tensor x) {
  const Tensor low = reduce_rank(pass, layer, x);
  pass.device.matmul(pass.gradient(layer.lora_b), out_gradient, low,
                     {.transpose_a = true, .write = Write::add, .scale = layer.lora_scale});
  const Tensor low_gradient = low;
  pass.device.matmul(low_gradient, out_gradient, pass.weights(layer.lora_b), {.scale = layer.lora_scale});
  pass.device.matmul(pass.gradient(layer.lora_a), low_gradient, x, {.transpose_a = true, .write = Write::add});
  return low_gradient;
}

}  // namespace

Tensor Pass::weights(const Parameter& parameter) const {
  return parameter ? part_of(parameters.weights(parameter.group), parameter) : Tensor{};
}

Tensor Pass::gradient(const Parameter& parameter) const {
  return parameter ? part_of(parameters.gradient(parameter.group), parameter) : Tensor{};
}

Norm Pass::weights(const NormLayer& layer) const {
  return {weights(layer.weight), weights(layer.bias), layer.epsilon, layer.kind};
}

void Pass::forward(const Linear& layer, Tensor out, Tensor x) const {
  multiply(*this, layer, out, x, weights(layer.bias));
}

void Pass::forward_without_bias(const Linear& layer, Tensor out, Tensor x) const { multiply(*this, layer, out, x, {}); }

void Pass::backward(const Linear& layer, Tensor x_gradient, Write write, Tensor out_gradient, Tensor x) const {
  if (const Tensor weight_gradient = gradient(layer.weight)) {
    device.matmul(weight_gradient, layer.input_major ? x : out_gradient, layer.input_major ? out_gradient : x,
                  {.transpose_a = true, .write = Write::add});
  }
  if (const Tensor bias_gradient = gradient(layer.bias)) device.add_column_sums(bias_gradient, out_gradient);
  const Arena::Scope scope(arena);
  const Tensor low_gradient = layer.lora_a ? adapter_backward(*this, layer, out_gradient, x) : Tensor{};
  device.matmul(x_gradient, out_gradient, weights(layer.weight), {.transpose_b = layer.input_major, .write = write});
  if (low_gradient) device.matmul(x_gradient, low_gradient, weights(layer.lora_a), {.write = Write::add});
}

Tensor Pass::forward(const NormLayer& layer, Tensor statistics, Tensor x) const {
  const Tensor normed = operands(x.rows, x.cols);
  device.norm(normed, statistics, x, weights(layer));
  return normed;
}

void Pass::backward(const NormLayer& layer, Tensor x_gradient, Tensor out_gradient, Tensor statistics, Tensor x) const {
  device.norm_backward(x_gradient, {gradient(layer.weight), gradient(layer.bias)}, out_gradient, statistics, x,
                       weights(layer));
}

}  // namespace finetune
