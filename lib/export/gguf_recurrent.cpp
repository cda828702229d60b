#include "export/gguf_recurrent.hpp"

#include <algorithm>
#include <cmath>

#include "core/error.hpp"

namespace finetune {
namespace {

using Rewrite = decltype(GgufSource::rewrite);

// In transformers the value heads of one key head are neighbours. llama.cpp takes the first of each key head, then the
// second, and so on. A head has `cell` values, and the heads are the last thing in each of the tensor's `runs` parts.
Rewrite dealing_heads(const DeltaNetSpec& spec, int64_t cell, int64_t runs = 1) {
  return [=](std::span<float> values) {
    const int64_t run = std::ssize(values) / runs;
    const int64_t group = spec.heads / spec.key_heads;
    for (int64_t end = run; end <= std::ssize(values); end += run) {
      const auto heads = values.begin() + (end - spec.heads * cell);
      const std::vector<float> grouped(heads, heads + spec.heads * cell);
      for (int64_t head = 0; head < spec.heads; ++head)
        std::copy_n(&grouped[head * cell], cell, heads + (head % group * spec.key_heads + head / group) * cell);
    }
  };
}

void add_delta_net_sizes(GgufMetadata& metadata, const ModelSpec& spec, const DeltaNetSpec& delta_net) {
  const auto key = [&](std::string_view name) { return fmt::format("{}.{}", spec.gguf.architecture, name); };
  metadata.add_count(key("ssm.conv_kernel"), delta_net.taps);
  metadata.add_count(key("ssm.state_size"), delta_net.key_size);
  metadata.add_count(key("ssm.group_count"), delta_net.key_heads);
  metadata.add_count(key("ssm.time_step_rank"), delta_net.heads);
  metadata.add_count(key("ssm.inner_size"), delta_net.value_cols());
}

}  // namespace

void add_mixer_hyperparameters(GgufMetadata& metadata, const ModelSpec& spec) {
  const auto layer =
      std::ranges::find_if(spec.layers, [](const LayerSpec& each) { return each.recurrent.has_value(); });
  if (layer == spec.layers.end()) return;
  if (const auto* convolution = layer->recurrent_as<ConvolutionSpec>())
    metadata.add_count(spec.gguf.architecture + ".shortconv.l_cache", convolution->taps);
  if (const auto* delta_net = layer->recurrent_as<DeltaNetSpec>()) add_delta_net_sizes(metadata, spec, *delta_net);
}

void lay_out_recurrent_mixer(std::vector<GgufSource>& sources, const ModelSpec& spec, int64_t index) {
  const RecurrentNames& names = spec.names.recurrent;
  const std::string block = spec.block_name(index) + ".";
  const auto weight_of = [&](const ModuleName& module) -> GgufSource& {
    return *std::ranges::find(sources, block + module.hf + ".weight", &GgufSource::name);
  };
  std::vector<int64_t>& filter_shape = weight_of(names.convolution).tensor.shape;
  filter_shape.erase(filter_shape.begin() + 1);
  const auto* delta_net = spec.layers[index].recurrent_as<DeltaNetSpec>();
  if (delta_net == nullptr) return;

  const int64_t size = delta_net->value_size;
  // The inputs are q, k and v together, the gate, and the two rates.
  for (size_t i = 0; i < names.inputs.size(); ++i)
    weight_of(names.inputs[i]).rewrite = dealing_heads(*delta_net, (i < 2 ? size : 1) * spec.hidden_size);
  weight_of(names.convolution).rewrite = dealing_heads(*delta_net, size * delta_net->taps);
  weight_of(names.output).rewrite = dealing_heads(*delta_net, size, spec.hidden_size);
  const Rewrite deal = dealing_heads(*delta_net, 1);
  const auto add_vector = [&](const ModuleName& name, const Rewrite& rewrite) {
    sources.push_back({.tensor = {fmt::format("blk.{}.{}", index, name.gguf), {delta_net->heads}},
                       .name = block + name.hf,
                       .rewrite = rewrite});
  };
  add_vector(names.decay_bias, deal);
  add_vector(names.log_rate, [deal](std::span<float> values) {
    for (float& value : values) value = -std::exp(value);
    deal(values);
  });
}

}  // namespace finetune
