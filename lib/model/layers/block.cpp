#include "model/layers/block.hpp"

#include "model/layers/attention.hpp"
#include "model/layers/feed_forward.hpp"

namespace finetune {

Block::Block(LayerBuilder& builder, int64_t index) : group(builder.add_group(GroupKind::matrices)) {
  const ModelSpec& spec = builder.spec();
  const LayerSpec& layer = spec.layers[index];
  const BlockScope scope{spec.block_name(index) + ".", group};
  const auto norm_of = [&](const SublayerNames& names) {
    return builder.norm(scope.prefix + names.norm.hf, spec.hidden_size, layer.norm);
  };
  mixer = {norm_of(spec.names.attention), declare_attention(builder, scope, layer.attention), DropoutSite::mixer,
           layer.residual_scale};
  feed_forward = {norm_of(spec.names.feed_forward), declare_feed_forward(builder, scope, layer.feed_forward),
                  DropoutSite::feed_forward, layer.residual_scale};
}

}  // namespace finetune
