#include "model/layers/linear.hpp"

#include <numeric>

#include "core/error.hpp"

namespace finetune {
namespace {

// x A^T, taken from the arena. It is small and cheap, so the backward pass makes it again.
Tensor reduce_rank(const Pass& pass, const LinearPart& part, Tensor x) {
  const Tensor low = pass.operands(x.rows, part.lora_a.rows);
  pass.device.matmul(low, x, pass.weights(part.lora_a), {.transpose_b = true});
  return low;
}

void part_forward(const Pass& pass, const Linear& layer, const LinearPart& part, Tensor out, Tensor x, Tensor bias) {
  pass.device.matmul(out, x, pass.weights(part.weight),
                     {.transpose_b = !layer.input_major, .bias = bias, .scale = layer.scale});
  if (!part.lora_a) return;
  const Arena::Scope scope(pass.arena);
  pass.device.matmul(out, reduce_rank(pass, part, x), pass.weights(part.lora_b),
                     {.transpose_b = true, .write = Write::add, .scale = layer.scale * layer.lora_scale});
}

// Adds to A's and B's gradients, and returns that of x A^T.
Tensor adapter_backward(const Pass& pass, const LinearPart& part, float scale, Tensor out_gradient, Tensor x) {
  const Tensor low = reduce_rank(pass, part, x);
  pass.device.matmul(pass.gradient(part.lora_b), out_gradient, low,
                     {.transpose_a = true, .write = Write::add, .scale = scale});
  const Tensor low_gradient = low;
  pass.device.matmul(low_gradient, out_gradient, pass.weights(part.lora_b), {.scale = scale});
  pass.device.matmul(pass.gradient(part.lora_a), low_gradient, x, {.transpose_a = true, .write = Write::add});
  return low_gradient;
}

// Reads `x` before it writes `x_gradient`.
void part_backward(const Pass& pass, const Linear& layer, const LinearPart& part, Tensor x_gradient, Write write,
                   Tensor out_gradient, Tensor x) {
  Backend& device = pass.device;
  if (const Tensor weight_gradient = pass.gradient(part.weight)) {
    device.matmul(weight_gradient, layer.input_major ? x : out_gradient, layer.input_major ? out_gradient : x,
                  {.transpose_a = true, .write = Write::add, .scale = layer.scale});
  }
  if (const Tensor bias_gradient = pass.gradient(part.bias)) device.add_column_sums(bias_gradient, out_gradient);
  const Arena::Scope scope(pass.arena);
  const Tensor low_gradient =
      part.lora_a ? adapter_backward(pass, part, layer.scale * layer.lora_scale, out_gradient, x) : Tensor{};
  device.matmul(x_gradient, out_gradient, pass.weights(part.weight),
                {.transpose_b = layer.input_major, .write = write, .scale = layer.scale});
  if (low_gradient) device.matmul(x_gradient, low_gradient, pass.weights(part.lora_a), {.write = Write::add});
}

}  // namespace

LinearOutputs Linear::take_outputs(const Pass& pass, int64_t tokens) const {
  LinearOutputs outputs;
  const bool fused = parts.size() < widths.size();
  if (fused) outputs.by_part.push_back(pass.operands(tokens, std::reduce(widths.begin(), widths.end())));
  int64_t column = 0;
  for (const int64_t width : widths) {
    outputs.by_width.push_back(fused ? outputs.by_part.front().slice_cols(column, width)
                                     : outputs.by_part.emplace_back(pass.operands(tokens, width)));
    column += width;
  }
  return outputs;
}

void Linear::forward(const Pass& pass, std::span<const Tensor> outs, Tensor x) const {
  for (size_t i = 0; i < parts.size(); ++i)
    part_forward(pass, *this, parts[i], outs[i], x, pass.weights(parts[i].bias));
}

void Linear::forward_without_bias(const Pass& pass, Tensor out, Tensor x) const {
  expect(parts.size() == 1, "a layer that defers its bias has one part");
  part_forward(pass, *this, parts.front(), out, x, {});
}

void Linear::backward(const Pass& pass, Tensor x_gradient, Write write, std::span<const Tensor> out_gradients,
                      Tensor x) const {
  for (size_t i = 0; i < parts.size(); ++i) {
    part_backward(pass, *this, parts[i], x_gradient, i == 0 ? write : Write::add, out_gradients[i], x);
  }
}

}  // namespace finetune
