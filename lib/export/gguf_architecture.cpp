#include "export/gguf_architecture.hpp"

#include <algorithm>

#include "core/error.hpp"
#include "core/log.hpp"
#include "core/wording.hpp"
#include "export/gguf_recurrent.hpp"

namespace finetune {
namespace {

bool has_llama3_rope(const ModelSpec& spec) { return spec.rope() && spec.rope()->scaling.low_frequency_factor != 0; }

void check_expressible(const ModelSpec& spec, std::string_view model_name) {
  if (spec.gguf.architecture.empty()) {
    throw InputError("{}: {} has no GGUF architecture, so llama.cpp and Ollama cannot run it; use --format hf",
                     model_name, spec.family);
  }
  const std::string option =
      has_llama3_rope(spec) && !spec.gguf.llama3_rope ? "rope_type llama3" : spec.gguf.unsupported;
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
    if (layer.attention.window > 0) context = std::min(context, layer.attention.window);
  }
  if (context == spec.max_positions) return context;
  log::warning(
      "llama.cpp has no sliding window for {}, so the file declares a context of {} tokens, within which the window "
      "changes nothing",
      spec.family, format_count(context));
  return context;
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
        source.tensor.type = type_ == GgufType::q8_0 && shape[1] % kQ8Run != 0 ? GgufType::f16 : type_;
      } else if (rearrangement == Rearrangement::transposed) {
        source.rearrangement = Rearrangement::none;
      }
      sources_.push_back(std::move(source));
    }
  }

  void add_block(int64_t index) {
    const ModelSpec& spec = model_.spec;
    const ModuleNames& names = spec.names;
    const auto add_module = [&](const ModuleName& name, Rearrangement rearrangement = Rearrangement::none) {
      add(fmt::format("{}.{}", spec.block_name(index), name.hf), fmt::format("blk.{}.{}", index, name.gguf),
          rearrangement);
    };
    const Rearrangement linear = spec.input_major ? Rearrangement::transposed : Rearrangement::none;
    add_module(names.attention.norm);
    for (const ModuleName& name : names.attention.inputs) {
      // The last is that of the values.
      const bool rotated = spec.gguf.interleaved_rope && &name != &names.attention.inputs.back();
      add_module(name, rotated ? Rearrangement::heads_interleaved : linear);
    }
    add_module(names.query_norm);
    add_module(names.key_norm);
    add_module(names.attention.output, linear);
    if (spec.layers[index].recurrent) {
      const RecurrentNames& mixer = names.recurrent;
      for (const ModuleName& name : mixer.inputs) add_module(name);
      for (const ModuleName& name : {mixer.convolution, mixer.output_norm, mixer.output}) add_module(name);
      lay_out_recurrent_mixer(sources_, spec, index);
    }
    add_module(names.feed_forward.norm);
    for (const ModuleName& name : names.feed_forward.inputs) add_module(name, linear);
    add_module(names.feed_forward.output, linear);
  }

  std::vector<GgufSource> take() { return std::move(sources_); }

 private:
  const Architecture& model_;
  GgufType type_;
  std::vector<GgufSource> sources_;
};

// llama.cpp divides each plain frequency by one of these.
GgufSource frequency_divisors(const RopeSpec& rope, int64_t head_size) {
  const std::vector<double> plain = RopeSpec{rope.theta}.frequencies(head_size);
  const std::vector<double> scaled = rope.frequencies(head_size);
  GgufSource source{.tensor = {"rope_freqs.weight", {std::ssize(plain)}}};
  for (size_t i = 0; i < plain.size(); ++i) source.computed.push_back(static_cast<float>(plain[i] / scaled[i]));
  return source;
}

}  // namespace

void add_hyperparameters(GgufMetadata& metadata, const ModelSpec& spec, std::string_view model_name) {
  check_expressible(spec, model_name);
  const std::string& architecture = spec.gguf.architecture;
  // These architectures have one set of sizes for all their layers.
  const NormSpec& norm = spec.layers.front().norm;
  const AttentionSpec& attention = spec.layers.front().attention;
  const FeedForwardSpec& feed_forward = spec.layers.front().feed_forward;
  const auto key = [&](std::string_view name) { return fmt::format("{}.{}", architecture, name); };
  metadata.add_text("general.architecture", architecture);
  metadata.add_count(key("vocab_size"), spec.vocab_size);
  metadata.add_count(key("context_length"), faithful_context(spec));
  metadata.add_count(key("embedding_length"), spec.hidden_size);
  metadata.add_count(key("feed_forward_length"), feed_forward.intermediate_size);
  metadata.add_count(key("block_count"), spec.num_layers());
  metadata.add_count(key("attention.head_count"), attention.heads);
  add_mixer_hyperparameters(metadata, spec);
  metadata.add_count(key("attention.key_length"), attention.head_size);
  metadata.add_count(key("attention.value_length"), attention.head_size);
  metadata.add_number(
      key(norm.kind == NormKind::layer ? "attention.layer_norm_epsilon" : "attention.layer_norm_rms_epsilon"),
      norm.epsilon);
  for (const auto& [name, number] : spec.gguf.numbers) metadata.add_number(key(name), number);
  const std::optional<RopeSpec> rope = spec.rope();
  if (!rope) return;
  metadata.add_count(key("rope.dimension_count"), attention.head_size);
  metadata.add_number(key("rope.freq_base"), rope->theta);
  if (rope->scaling.factor == 1 || has_llama3_rope(spec)) return;
  metadata.add_text(key("rope.scaling.type"), "linear");
  metadata.add_number(key("rope.scaling.factor"), rope->scaling.factor);
}

std::vector<GgufSource> gguf_tensors(const Architecture& model, GgufType type) {
  const ModelSpec& spec = model.spec;
  const ModuleNames& names = spec.names;
  TensorList list(model, type);
  for (const ModuleName& name : {names.embedding, names.positions}) list.add(names.base + name.hf, name.gguf);
  for (int64_t index = 0; index < spec.num_layers(); ++index) list.add_block(index);
  list.add(names.base + names.final_norm.hf, names.final_norm.gguf);
  list.add(names.head.hf, names.head.gguf);
  std::vector<GgufSource> sources = list.take();
  expect(sources.size() == model.shapes.size(), "every tensor has a name in GGUF");
  if (has_llama3_rope(spec))
    sources.push_back(frequency_divisors(*spec.rope(), spec.layers.front().attention.head_size));
  return sources;
}

}  // namespace finetune
