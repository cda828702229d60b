#include "export/gguf_architecture.hpp"

#include <algorithm>

#include "core/error.hpp"
#include "core/log.hpp"
#include "core/wording.hpp"
#include "export/gguf_recurrent.hpp"
#include "export/gguf_rope.hpp"

namespace finetune {
namespace {

void check_expressible(const ModelSpec& spec, std::string_view model_name) {
  if (spec.gguf.architecture.empty()) {
    throw InputError("{}: {} has no GGUF architecture, so llama.cpp and Ollama cannot run it; use --format hf",
                     model_name, spec.family);
  }
  const std::string option = spec.gguf.unsupported.empty() ? unsupported_rope(spec) : spec.gguf.unsupported;
  if (!option.empty()) {
    throw InputError("{}: llama.cpp cannot run {} with {}; use --format hf", model_name, spec.family, option);
  }
  const FeedForwardSpec& feed_forward = spec.layers.front().feed_forward;
  if (!feed_forward.gated && feed_forward.activation == Activation::gelu_erf) {
    log::warning("llama.cpp approximates this model's exact GELU with tanh, so its logits will differ slightly");
  }
}

int64_t faithful_context(const ModelSpec& spec) {
  int64_t context = spec.max_positions;
  for (const LayerSpec& layer : spec.layers) {
    if (layer.attention.window > 0 && !spec.gguf.has_window) context = std::min(context, layer.attention.window);
  }
  if (context == spec.max_positions) return context;
  log::warning(
      "llama.cpp has no sliding window for {}, so the file declares a context of {} tokens, within which the window "
      "changes nothing",
      spec.family, format_count(context));
  return context;
}

// One number if every layer has the same, and otherwise a list.
void add_for_each_layer(GgufMetadata& metadata, const std::string& key, const ModelSpec& spec,
                        int64_t (*size_of_layer)(const LayerSpec&)) {
  std::vector<int32_t> sizes;
  sizes.reserve(spec.layers.size());
  for (const LayerSpec& layer : spec.layers) sizes.push_back(narrow<int32_t>(size_of_layer(layer)));
  if (std::ranges::count(sizes, sizes.front()) == spec.num_layers()) return metadata.add_count(key, sizes.front());
  metadata.add_list(key, sizes);
}

class TensorList {
 public:
  TensorList(const Architecture& model, GgufType type) : model_(model), type_(type) {}

  // Adds whichever of the module's weight and bias the model has.
  void add(const std::string& ours, const std::string& theirs, Rearrangement rearrangement = Rearrangement::none) {
    for (const char* suffix : {".weight", ".bias"}) {
      const auto found = model_.shapes.find(ours + suffix);
      if (found == model_.shapes.end()) continue;
      GgufSource source{{theirs + suffix, found->second}, found->first, rearrangement};
      std::vector<int64_t>& shape = source.tensor.shape;
      if (rearrangement == Rearrangement::transposed) std::reverse(shape.begin(), shape.end());
      if (shape.size() == 2 && theirs != model_.spec.names.positions.gguf) {
        source.tensor.type = type_;
      } else if (rearrangement == Rearrangement::transposed) {
        source.rearrangement = Rearrangement::none;
      }
      sources_.push_back(std::move(source));
    }
  }

  // llama.cpp multiplies by the stored weight, so the offset goes into it.
  void add_norm(const std::string& ours, const std::string& theirs, const NormSpec& norm) {
    const size_t before = sources_.size();
    add(ours, theirs);
    if (norm.weight_offset == 0 || sources_.size() == before) return;
    sources_[before].rewrite = [offset = norm.weight_offset](std::span<float> weights) {
      for (float& weight : weights) weight += offset;
    };
  }

  void add_block(int64_t index) {
    const ModelSpec& spec = model_.spec;
    const ModuleNames& names = spec.names;
    const auto add_module = [&](const ModuleName& name, Rearrangement rearrangement = Rearrangement::none) {
      add(fmt::format("{}.{}", spec.block_name(index), name.hf), fmt::format("blk.{}.{}", index, name.gguf),
          rearrangement);
    };
    const auto add_block_norm = [&](const ModuleName& name) {
      add_norm(fmt::format("{}.{}", spec.block_name(index), name.hf), fmt::format("blk.{}.{}", index, name.gguf),
               spec.layers[index].norm);
    };
    const Rearrangement linear = spec.input_major ? Rearrangement::transposed : Rearrangement::none;
    add_block_norm(names.attention.norm);
    for (const ModuleName& name : names.attention.inputs) {
      // The last is that of the values.
      const bool rotated = spec.gguf.interleaved_rope && &name != &names.attention.inputs.back();
      add_module(name, rotated ? Rearrangement::heads_interleaved : linear);
    }
    add_block_norm(names.query_norm);
    add_block_norm(names.key_norm);
    add_module(names.attention.output, linear);
    if (spec.layers[index].recurrent) {
      const RecurrentNames& mixer = names.recurrent;
      for (const ModuleName& name : mixer.inputs) add_module(name);
      for (const ModuleName& name : {mixer.convolution, mixer.output_norm, mixer.output}) add_module(name);
      lay_out_recurrent_mixer(sources_, spec, index);
    }
    add_block_norm(names.attention.output_norm);
    for (const SublayerNames* branch : {&names.feed_forward, &names.per_layer.branch}) {
      add_block_norm(branch->norm);
      for (const ModuleName& name : branch->inputs) add_module(name, linear);
      add_module(branch->output, linear);
      add_block_norm(branch->output_norm);
    }
    if (!spec.layers[index].stream_scalar) return;
    sources_.push_back({{fmt::format("blk.{}.{}.weight", index, names.stream_scalar.gguf), {1}},
                        fmt::format("{}.{}", spec.block_name(index), names.stream_scalar.hf)});
  }

  std::vector<GgufSource> take() { return std::move(sources_); }

 private:
  const Architecture& model_;
  GgufType type_;
  std::vector<GgufSource> sources_;
};

}  // namespace

void add_hyperparameters(GgufMetadata& metadata, const ModelSpec& spec, std::string_view model_name) {
  check_expressible(spec, model_name);
  const std::string& architecture = spec.gguf.architecture;
  const NormSpec& norm = spec.layers.front().norm;
  const AttentionSpec& attention = main_attention(spec);
  const auto key = [&](std::string_view name) { return fmt::format("{}.{}", architecture, name); };
  metadata.add_text("general.architecture", architecture);
  metadata.add_count(key("vocab_size"), spec.vocab_size);
  metadata.add_count(key("context_length"), faithful_context(spec));
  metadata.add_count(key("embedding_length"), spec.hidden_size);
  add_for_each_layer(metadata, key("feed_forward_length"), spec,
                     [](const LayerSpec& layer) { return layer.feed_forward.intermediate_size; });
  metadata.add_count(key("block_count"), spec.num_layers());
  metadata.add_count(key("attention.head_count"), attention.heads);
  // llama.cpp knows a convolution by its having no key heads.
  add_for_each_layer(metadata, key("attention.head_count_kv"), spec, [](const LayerSpec& layer) {
    return layer.recurrent_as<ConvolutionSpec>() != nullptr ? 0 : layer.attention.kv_heads;
  });
  add_mixer_hyperparameters(metadata, spec);
  metadata.add_count(key("attention.key_length"), attention.head_size);
  metadata.add_count(key("attention.value_length"), attention.head_size);
  metadata.add_number(
      key(norm.kind == NormKind::layer ? "attention.layer_norm_epsilon" : "attention.layer_norm_rms_epsilon"),
      norm.epsilon);
  for (const auto& [name, number] : spec.gguf.numbers) metadata.add_number(key(name), number);
  for (const auto& [name, count] : spec.gguf.counts) metadata.add_count(key(name), count);
  for (const auto& [name, list] : spec.gguf.lists) metadata.add_list(key(name), list);
  add_rope_hyperparameters(metadata, spec);
}

std::vector<GgufSource> gguf_tensors(const Architecture& model, GgufType type) {
  const ModelSpec& spec = model.spec;
  const ModuleNames& names = spec.names;
  TensorList list(model, type);
  for (const ModuleName& name :
       {names.embedding, names.positions, names.per_layer.embedding, names.per_layer.projection, names.per_layer.norm})
    list.add(names.base + name.hf, name.gguf);
  for (int64_t index = 0; index < spec.num_layers(); ++index) list.add_block(index);
  list.add_norm(names.base + names.final_norm.hf, names.final_norm.gguf, spec.final_norm);
  list.add(names.head.hf, names.head.gguf);
  std::vector<GgufSource> sources = list.take();
  expect(sources.size() == model.shapes.size(), "every tensor has a name in GGUF");
  std::ranges::move(rope_tensors(spec), std::back_inserter(sources));
  return sources;
}

}  // namespace finetune
