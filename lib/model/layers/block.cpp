#include "model/layers/block.hpp"

#include "core/error.hpp"
#include "model/layers/attention.hpp"
#include "model/layers/feed_forward.hpp"
#include "model/mixers/convolution.hpp"
#include "model/mixers/delta_net.hpp"

namespace finetune {
namespace {

std::shared_ptr<const Sublayer> declare_mixer(LayerBuilder& builder, const BlockScope& block, const LayerSpec& layer) {
  if (const auto* spec = layer.recurrent_as<ConvolutionSpec>()) return declare_convolution(builder, block, *spec);
  if (const auto* spec = layer.recurrent_as<DeltaNetSpec>()) return declare_delta_net(builder, block, *spec);
  return declare_attention(builder, block, layer.attention);
}

}  // namespace

Block::Block(LayerBuilder& builder, int64_t index) : group(builder.add_group(GroupKind::matrices)) {
  const ModelSpec& spec = builder.spec();
  const LayerSpec& layer = spec.layers[index];
  const BlockScope scope{spec.block_name(index) + ".", group};
  const auto norm_of = [&](const ModuleName& name) {
    return name.hf.empty() ? NormLayer{} : builder.norm(scope.prefix + name.hf, spec.hidden_size, layer.norm);
  };
  const auto residual_round = [&](const SublayerNames& names, DropoutSite site, const auto& declare) {
    return Residual{norm_of(names.norm), declare(builder, scope, layer), site, layer.residual_scale,
                    layer.output_norms ? norm_of(names.output_norm) : NormLayer{}};
  };
  mixer = residual_round(spec.names.attention, DropoutSite::mixer, declare_mixer);
  feed_forward = residual_round(spec.names.feed_forward, DropoutSite::feed_forward, declare_feed_forward);
  expect(layer.output_norms || !(spec.per_layer_size > 0 || layer.stream_scalar),
         "Gemma 4's branches have output norms");
  if (spec.per_layer_size > 0)
    per_layer = residual_round(spec.names.per_layer.branch, DropoutSite::per_layer, declare_per_layer_gate);
  // It gets no gradient, so training leaves it as it is.
  if (layer.stream_scalar) stream_scalar = builder.vector(scope.prefix + spec.names.stream_scalar.hf, 1, Fill::ones);
}

BlockPass::BlockPass(const Pass& pass, const Block& block, const LayerInputs& inputs, Tensor x, int64_t chunk_tokens)
    : pass_(pass),
      block_(block),
      inputs_(inputs),
      chunk_tokens_(chunk_tokens),
      mixer_(pass, block.mixer, inputs),
      x_(x),
      mixed_(pass.floats(x.rows, x.cols)) {
  if (chunk_tokens == 0) feed_forward_.emplace(pass, block.feed_forward, inputs);
  if (!block.per_layer) return;
  per_layer_.emplace(pass, *block.per_layer, inputs);
  fed_ = pass.floats(x.rows, x.cols);
}

template <class Body>
void BlockPass::for_each_chunk(const Body& body) const {
  for (int64_t first = 0; first < x_.rows; first += chunk_tokens_) {
    const Arena::Scope scope(pass_.arena);
    const LayerInputs inputs = inputs_.chunk(first, std::min(chunk_tokens_, x_.rows - first));
    ResidualPass chunk(pass_, block_.feed_forward, inputs);
    body(chunk, inputs, first);
  }
}

void BlockPass::forward(Tensor out) {
  mixer_.forward(mixed_, x_);
  feed_forward(per_layer_ ? fed_ : out);
  if (per_layer_) per_layer_->forward(out, fed_);
  if (out && block_.stream_scalar) pass_.device.scale(out, pass_.weights(block_.stream_scalar));
}

void BlockPass::feed_forward(Tensor out) {
  if (feed_forward_) return feed_forward_->forward(out, mixed_);
  if (!out) return;
  for_each_chunk([&](ResidualPass& chunk, const LayerInputs& inputs, int64_t first) {
    chunk.forward(out.slice_rows(first, inputs.rows), mixed_.slice_rows(first, inputs.rows));
  });
}

void BlockPass::backward(const StreamGradient& gradient, const BranchGradient& earlier) {
  if (block_.stream_scalar) pass_.device.scale(gradient.stream, pass_.weights(block_.stream_scalar));
  if (per_layer_) per_layer_->backward(gradient, fed_, {});
  if (feed_forward_) {
    feed_forward_->backward(gradient, mixed_, block_.mixer.branch_gradient(gradient.branch, inputs_));
  } else {
    for_each_chunk([&](ResidualPass& chunk, const LayerInputs& inputs, int64_t first) {
      const Tensor mixed = mixed_.slice_rows(first, inputs.rows);
      const Tensor branch = gradient.branch.slice_rows(first, inputs.rows);
      chunk.forward({}, mixed);
      chunk.backward({gradient.stream.slice_rows(first, inputs.rows), branch}, mixed,
                     block_.mixer.branch_gradient(branch, inputs));
    });
  }
  mixer_.backward(gradient, x_, earlier);
}

}  // namespace finetune
