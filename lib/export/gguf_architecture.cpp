#include "export/gguf_architecture.hpp"

#include <algorithm>

#include "core/error.hpp"
#include "core/log.hpp"
#include "core/wording.hpp"

namespace finetune {
namespace {

std::string architecture_of(const ModelSpec& spec) { return spec.type == "mistral" ? "llama" : spec.type; }

bool scales_by_frequency(const ModelSpec& spec) { return spec.rope_scaling.low_frequency_factor != 0; }

// The option that llama.cpp's architecture has no place for, if any.
const char* missing_option(const ModelSpec& spec, const std::string& architecture) {
  if (architecture == "gpt2") return spec.activation == Activation::relu ? "activation_function relu" : nullptr;
  if (architecture == "llama") return nullptr;
  if (scales_by_frequency(spec)) return "rope_type llama3";
  if (spec.attention_out_bias) return "attention_bias";
  const bool wide_heads = spec.heads * spec.head_size != spec.hidden_size;
  return architecture == "qwen2" && wide_heads ? "a head_dim other than hidden_size / num_attention_heads" : nullptr;
}

void check_expressible(const ModelSpec& spec, const std::string& architecture, std::string_view model_name) {
  if (architecture != "gpt2" && architecture != "llama" && architecture != "qwen2" && architecture != "qwen3") {
    throw InputError("{}: {} has no GGUF architecture, so llama.cpp and Ollama cannot run it; use --format hf",
                     model_name, spec.family);
  }
  if (const char* option = missing_option(spec, architecture)) {
    throw InputError("{}: llama.cpp cannot run {} with {}; use --format hf", model_name, spec.family, option);
  }
  if (!spec.is_gated() && spec.activation == Activation::gelu_erf) {
    log::warning("llama.cpp approximates this model's exact GELU with tanh, so its logits will differ slightly");
  }
}

int64_t faithful_context(const ModelSpec& spec) {
  if (spec.window == 0 || spec.window >= spec.max_positions) return spec.max_positions;
  log::warning(
      "llama.cpp has no sliding window for {}, so the file declares a context of {} tokens, within which the window "
      "changes nothing",
      spec.family, format_count(spec.window));
  return spec.window;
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
      if (shape.size() == 2 && theirs != "position_embd") {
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
    const std::string ours = fmt::format("{}{}{}.", names.base, names.block, index);
    const std::string theirs = fmt::format("blk.{}.", index);
    const Rearrangement linear = spec.input_major ? Rearrangement::transposed : Rearrangement::none;
    const Rearrangement rotated = architecture_of(spec) == "llama" ? Rearrangement::heads_interleaved : linear;
    add(ours + names.attention_norm, theirs + "attn_norm");
    if (names.qkv.size() == 1) {
      add(ours + names.qkv[0], theirs + "attn_qkv", linear);
    } else {
      add(ours + names.qkv[0], theirs + "attn_q", rotated);
      add(ours + names.qkv[1], theirs + "attn_k", rotated);
      add(ours + names.qkv[2], theirs + "attn_v", linear);
    }
    add(ours + names.query_norm, theirs + "attn_q_norm");
    add(ours + names.key_norm, theirs + "attn_k_norm");
    add(ours + names.attention_out, theirs + "attn_output", linear);
    add(ours + names.mlp_norm, theirs + "ffn_norm");
    add(ours + names.mlp_gate, theirs + "ffn_gate", linear);
    add(ours + names.mlp_up, theirs + "ffn_up", linear);
    add(ours + names.mlp_down, theirs + "ffn_down", linear);
  }

  std::vector<GgufSource> take() { return std::move(sources_); }

 private:
  const Architecture& model_;
  GgufType type_;
  std::vector<GgufSource> sources_;
};

// llama.cpp divides each plain frequency by one of these.
GgufSource frequency_divisors(const ModelSpec& spec) {
  ModelSpec unscaled = spec;
  unscaled.rope_scaling = {};
  const std::vector<double> plain = unscaled.rope_frequencies();
  const std::vector<double> scaled = spec.rope_frequencies();
  GgufSource source{.tensor = {"rope_freqs.weight", {std::ssize(plain)}}};
  for (size_t i = 0; i < plain.size(); ++i) source.computed.push_back(static_cast<float>(plain[i] / scaled[i]));
  return source;
}

}  // namespace

void add_hyperparameters(GgufMetadata& metadata, const ModelSpec& spec, std::string_view model_name) {
  const std::string architecture = architecture_of(spec);
  check_expressible(spec, architecture, model_name);
  const auto key = [&](std::string_view name) { return fmt::format("{}.{}", architecture, name); };
  metadata.add_text("general.architecture", architecture);
  metadata.add_count(key("vocab_size"), spec.vocab_size);
  metadata.add_count(key("context_length"), faithful_context(spec));
  metadata.add_count(key("embedding_length"), spec.hidden_size);
  metadata.add_count(key("feed_forward_length"), spec.hidden);
  metadata.add_count(key("block_count"), spec.blocks);
  metadata.add_count(key("attention.head_count"), spec.heads);
  metadata.add_count(key("attention.head_count_kv"), spec.kv_heads);
  metadata.add_count(key("attention.key_length"), spec.head_size);
  metadata.add_count(key("attention.value_length"), spec.head_size);
  metadata.add_number(
      key(spec.norm == NormKind::layer ? "attention.layer_norm_epsilon" : "attention.layer_norm_rms_epsilon"),
      spec.norm_epsilon);
  if (spec.positions != Positions::rotary) return;
  metadata.add_count(key("rope.dimension_count"), spec.head_size);
  metadata.add_number(key("rope.freq_base"), spec.rope_theta);
  if (spec.rope_scaling.factor == 1 || scales_by_frequency(spec)) return;
  metadata.add_text(key("rope.scaling.type"), "linear");
  metadata.add_number(key("rope.scaling.factor"), spec.rope_scaling.factor);
}

std::vector<GgufSource> gguf_tensors(const Architecture& model, GgufType type) {
  const ModuleNames& names = model.spec.names;
  TensorList list(model, type);
  list.add(names.base + names.embedding, "token_embd");
  list.add(names.base + names.positions, "position_embd");
  for (int64_t index = 0; index < model.spec.blocks; ++index) list.add_block(index);
  list.add(names.base + names.final_norm, "output_norm");
  list.add(names.head, "output");
  std::vector<GgufSource> sources = list.take();
  expect(sources.size() == model.shapes.size(), "every tensor has a name in GGUF");
  if (scales_by_frequency(model.spec)) sources.push_back(frequency_divisors(model.spec));
  return sources;
}

}  // namespace finetune
