#include "model/layers/linear.hpp"

namespace finetune {

LinearPass::LinearPass(const Pass& pass, const Linear& layer, int64_t tokens, const Dropout& random)
    : pass_(pass),
      layer_(layer),
      dropout_{random.slots ? layer.lora_dropout : 0, random.key, random.slots},
      low_(layer.lora_a ? pass.operands(tokens, layer.lora_a.rows) : Tensor{}) {}

Tensor LinearPass::dropped(Tensor x) const {
  if (dropout_.probability == 0) return x;
  const Tensor result = pass_.operands(x.rows, x.cols);
  const Arena::Scope scope(pass_.arena);
  const Tensor wide = pass_.floats(x.rows, x.cols);
  pass_.device.copy(wide, x, Write::replace);
  pass_.device.dropout(result, {wide}, {}, dropout_, 1);
  return result;
}

Tensor LinearPass::of_adapter(Tensor low, size_t index) const {
  const int64_t rank = layer_.lora_b[index].matrix.cols;
  return low.slice_cols(static_cast<int64_t>(index) * rank, rank);
}

void LinearPass::reduce_rank(Tensor x) {
  pass_.device.matmul(low_, x, pass_.weights(layer_.lora_a), {.transpose_b = true});
  has_low_ = true;
}

void LinearPass::forward(Tensor out, Tensor x, const Epilogue& epilogue) {
  const float scale = layer_.scale * epilogue.scale;
  for (const LinearPart& part : layer_.weights) {
    pass_.device.matmul(part.columns_of(out), x, pass_.weights(part.matrix),
                        {.transpose_b = !layer_.input_major,
                         .bias = part.columns_of(epilogue.bias),
                         .scale = scale,
                         .residual = part.columns_of(epilogue.residual)});
  }
  if (!layer_.lora_a || !pass_.with_adapters) return;
  const Arena::Scope scope(pass_.arena);
  reduce_rank(dropped(x));
  for (size_t i = 0; i < layer_.lora_b.size(); ++i) {
    const LinearPart& b = layer_.lora_b[i];
    pass_.device.matmul(b.columns_of(out), of_adapter(low_, i), pass_.weights(b.matrix),
                        {.transpose_b = true, .write = Write::add, .scale = scale * layer_.lora_scale});
  }
}

void LinearPass::backward_input(Tensor x_gradient, Write write, Tensor out_gradient) {
  for (const LinearPart& part : layer_.weights) {
    pass_.device.matmul(x_gradient, part.columns_of(out_gradient), pass_.weights(part.matrix),
                        {.transpose_b = layer_.input_major, .write = write, .scale = layer_.scale});
    write = Write::add;
  }
  if (!layer_.lora_a) return;
  low_gradient_ = pass_.operands(low_.rows, low_.cols);
  for (size_t i = 0; i < layer_.lora_b.size(); ++i) {
    const LinearPart& b = layer_.lora_b[i];
    pass_.device.matmul(of_adapter(low_gradient_, i), b.columns_of(out_gradient), pass_.weights(b.matrix),
                        {.scale = layer_.scale * layer_.lora_scale});
  }
  if (dropout_.probability == 0)
    return pass_.device.matmul(x_gradient, low_gradient_, pass_.weights(layer_.lora_a), {.write = Write::add});
  const Arena::Scope scope(pass_.arena);
  const Tensor through_a = pass_.floats(x_gradient.rows, x_gradient.cols);
  pass_.device.matmul(through_a, low_gradient_, pass_.weights(layer_.lora_a), {});
  pass_.device.dropout(through_a, {through_a}, {}, dropout_, 1);
  pass_.device.copy(x_gradient, through_a, Write::add);
}

void LinearPass::backward_parameters(Tensor out_gradient, Tensor x) {
  const auto add_gradient = [&](const Parameter& matrix, Tensor of_rows, Tensor of_cols, float scale) {
    if (const Tensor gradient = pass_.gradient(matrix)) {
      pass_.device.matmul(gradient, of_rows, of_cols, {.transpose_a = true, .write = Write::add, .scale = scale});
    }
  };
  for (const LinearPart& part : layer_.weights) {
    const Tensor incoming = part.columns_of(out_gradient);
    add_gradient(part.matrix, layer_.input_major ? x : incoming, layer_.input_major ? incoming : x, layer_.scale);
  }
  if (const Tensor bias_gradient = pass_.gradient(layer_.bias))
    pass_.device.add_column_sums(bias_gradient, out_gradient);
  if (!layer_.lora_a) return;
  const Arena::Scope scope(pass_.arena);
  x = dropped(x);
  // Recomputing a block stops short of its last layer.
  if (!has_low_) reduce_rank(x);
  add_gradient(layer_.lora_a, low_gradient_, x, 1);
  for (size_t i = 0; i < layer_.lora_b.size(); ++i) {
    const LinearPart& b = layer_.lora_b[i];
    add_gradient(b.matrix, b.columns_of(out_gradient), of_adapter(low_, i), layer_.scale * layer_.lora_scale);
  }
}

}  // namespace finetune
