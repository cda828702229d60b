#include "model/layers/side_inputs.hpp"

#include <cmath>

#include "model/layers/embedding.hpp"

namespace finetune {

SideInputs::SideInputs(const Pass& pass, const Architecture& model, const DeviceTokens& tokens, Tensor x, PassKind kind)
    : pass_(pass), model_(model), tokens_(tokens) {
  const ModelSpec& spec = model.spec;
  for (int64_t block = 0; block < spec.num_layers() && kind != PassKind::generating; ++block) {
    const AttentionSpec& attention = spec.layers[block].attention;
    if (!attention.shares_kv) continue;
    SharedKv& shared = shared_[block] = {pass.operands(x.rows, 2 * attention.key_size())};
    if (kind != PassKind::training) continue;
    shared.gradient = pass.floats(x.rows, shared.values.cols);
    pass.device.zero(shared.gradient);
  }
  if (!model.per_layer) return;

  const PerLayerEmbedding& layer = *model.per_layer;
  embedded_ = pass.operands(x.rows, x.cols);
  pass.device.copy(embedded_, x, Write::replace);
  statistics_ = pass.floats(x.rows * spec.num_layers(), 2);
  per_layer_ = pass.operands(x.rows, layer.projection.outputs);
  const Arena::Scope scope(pass.arena);
  const Tensor looked_up = look_up(pass, layer.table, tokens, table_scale());
  Tensor projected;
  pass.holding(layer.group, [&] {
    LinearPass linear(pass, layer.projection, x.rows);
    projected = project(linear);
  });
  Norm summing = layer.norm.weights(pass);
  summing.residual = looked_up.reshape(projected.rows, projected.cols);
  pass.device.norm(per_layer_.reshape(projected.rows, projected.cols), statistics_, projected, summing);
}

float SideInputs::table_scale() const { return std::sqrt(static_cast<float>(model_.spec.per_layer_size)); }

Tensor SideInputs::project(LinearPass& projection) const {
  const Tensor projected = pass_.floats(per_layer_.rows, per_layer_.cols);
  projection.forward(projected, embedded_, {});
  return projected.reshape(statistics_.rows, model_.spec.per_layer_size);
}

LayerInputs SideInputs::inputs_of(int64_t block, const Dropout& dropout) const {
  const ModelSpec& spec = model_.spec;
  LayerInputs inputs{tokens_, dropout};
  const auto shared = shared_.find(spec.layers[block].attention.kv_source.value_or(block));
  if (shared != shared_.end()) inputs.shared_kv = shared->second;
  inputs.per_layer = per_layer_.slice_cols(block * spec.per_layer_size, spec.per_layer_size);
  return inputs;
}

void SideInputs::backward(Tensor x_gradient) const {
  if (!model_.per_layer) return;
  const PerLayerEmbedding& layer = *model_.per_layer;
  {
    const Arena::Scope scope(pass_.arena);
    // A frozen table's slices take their turns too.
    const Tensor gradient = model_.has_adapters() ? Tensor{} : pass_.floats(per_layer_.rows, per_layer_.cols);
    if (gradient) pass_.device.copy(gradient, per_layer_, Write::replace);
    look_up_backward(pass_, layer.table, tokens_, table_scale(), gradient);
  }
  const Arena::Scope scope(pass_.arena);
  pass_.holding(layer.group, [&] {
    LinearPass projection(pass_, layer.projection, embedded_.rows);
    const Tensor projected = project(projection);
    const Tensor by_block = per_layer_.reshape(projected.rows, projected.cols);
    layer.norm.backward(pass_, {}, by_block, statistics_, projected, {.branch = {by_block}});
    projection.backward_input(x_gradient, Write::add, per_layer_);
    projection.backward_parameters(per_layer_, embedded_);
  });
  pass_.parameters.gradient_ready(layer.group);
}

}  // namespace finetune
