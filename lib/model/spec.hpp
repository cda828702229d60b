// What a model is, as data. A family is a reader of config.json that fills this in, and nothing else knows families.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "backend/device.hpp"
#include "backend/operands.hpp"
#include "model/rope_spec.hpp"
#include "tokenizer/tokenizer.hpp"

namespace finetune {

struct NormSpec {
  NormKind kind = NormKind::layer;
  float epsilon = 0;
  float weight_offset = 0;  // Gemma multiplies by one plus the stored weight
};

struct AttentionSpec {
  int64_t heads = 0;
  int64_t kv_heads = 0;
  int64_t head_size = 0;
  int64_t window = 0;  // the most tokens that a query sees, its own included; 0 for all
  std::optional<RopeSpec> rope;
  std::optional<NormSpec> qk_norm;  // of each head's queries and keys, before RoPE
  float scale = 0;                  // of the scores; 0 means 1 / sqrt(head_size)
  bool qkv_bias = false;
  bool output_bias = false;
  bool dropout = true;  // on the probabilities
  float softcap = 0;    // of the scaled scores; 0 for none
  // The queries' projection also gives, after each head, a gate whose sigmoid multiplies that head's output.
  bool output_gate = false;
  bool value_norm = false;       // like `qk_norm`, but with no weight
  bool values_are_keys = false;  // they have no projection, and are the keys before their norm
  // A layer may take the keys and values of an earlier one, which then shares them.
  std::optional<int64_t> kv_source = {};
  bool shares_kv = false;

  int64_t query_size() const { return heads * head_size; }
  int64_t key_size() const { return kv_heads * head_size; }
};

// LFM2's mixer: a short convolution of the residual stream's width, between two gates.
struct ConvolutionSpec {
  int64_t taps = 0;
  bool bias = false;  // of the convolution and of both projections
};

// Qwen3.5's mixer: a short convolution, the gated delta rule, and a gated norm of each head's output.
struct DeltaNetSpec {
  int64_t heads = 0;  // of values
  int64_t key_heads = 0;
  int64_t key_size = 0;
  int64_t value_size = 0;
  int64_t taps = 0;
  float epsilon = 0;  // of that norm

  int64_t key_cols() const { return key_heads * key_size; }
  int64_t value_cols() const { return heads * value_size; }
  int64_t convolved_cols() const { return 2 * key_cols() + value_cols(); }
};

// A mixer whose memory of the text has a fixed size.
using RecurrentSpec = std::variant<ConvolutionSpec, DeltaNetSpec>;

struct FeedForwardSpec {
  int64_t intermediate_size = 0;
  bool gated = false;
  Activation activation = Activation::gelu_tanh;
  bool bias = false;
};

// One transformer block.
struct LayerSpec {
  NormSpec norm;  // before each of these two
  AttentionSpec attention;
  FeedForwardSpec feed_forward;
  float residual_scale = 1;    // of what each adds to the residual stream
  bool output_norms = false;   // each also has a `norm` on what it adds
  bool stream_scalar = false;  // a stored number multiplies the block's whole output; needs `output_norms`
  // Takes the place of attention. `attention` then only repeats the sizes that the model's other layers have.
  std::optional<RecurrentSpec> recurrent = {};

  template <class Kind>
  const Kind* recurrent_as() const {
    return recurrent ? std::get_if<Kind>(&*recurrent) : nullptr;
  }
};

// A module as transformers and llama.cpp name it, without ".weight" or ".bias".
struct ModuleName {
  std::string hf;
  std::string gguf;
};

struct SublayerNames {
  ModuleName norm;
  // The files store either one fused tensor, or one for each of q, k and v, or of gate and up.
  std::vector<ModuleName> inputs;
  ModuleName output;
  ModuleName output_norm = {};
};

struct PerLayerNames {
  ModuleName embedding;
  ModuleName projection;
  ModuleName norm;
  SublayerNames branch;  // within a block
};

// Its input norm has the name of attention's.
struct RecurrentNames {
  std::vector<ModuleName> inputs;
  ModuleName convolution;
  ModuleName output;
  // Only a DeltaNet has these. The last two are tensors' whole names.
  ModuleName output_norm = {};
  ModuleName log_rate = {};
  ModuleName decay_bias = {};
};

struct ModuleNames {
  std::string base;  // starts the names below, except the head's; files of a bare base model leave it out
  ModuleName embedding;
  ModuleName positions;
  std::string block;  // followed by its number, and then by the names in the next four
  SublayerNames attention;
  ModuleName query_norm;
  ModuleName key_norm;
  SublayerNames feed_forward;
  ModuleName final_norm;
  ModuleName head;
  RecurrentNames recurrent = {};  // within a block
  ModuleName stream_scalar = {};  // within a block; a tensor's whole name in transformers
  PerLayerNames per_layer = {};
  // What else `base` may be in a multimodal model's files, which keep the names of older versions of transformers.
  std::vector<std::string> other_bases = {};
  // A stored tensor whose name holds one of these is not the text model's, and is copied through unchanged.
  std::vector<std::string> carried = {};
};

// What else llama.cpp needs to know of the family.
struct GgufSpec {
  std::string architecture;       // empty if llama.cpp has none
  bool interleaved_rope = false;  // it rotates neighbouring elements, where transformers pairs the two halves of a head
  bool rope_divisors = false;     // it takes a divisor for each of RoPE's frequencies
  bool longrope = false;          // it takes two lists of those
  bool has_window = false;        // it gives the layers the windows that they have here
  // Hyperparameters that only this architecture has.
  std::map<std::string, double> numbers = {};
  std::map<std::string, int64_t> counts = {};
  std::map<std::string, std::vector<int32_t>> lists = {};
  std::string unsupported = {};  // an option of this model that the architecture has no place for
};

// What is added to the token's embedding. RoPE belongs to the layers.
enum class PositionEmbedding { none, learned, sinusoidal };

struct ModelSpec {
  std::string family;       // for messages
  std::string torch_class;  // the class that loads our export
  ModuleNames names;
  GgufSpec gguf;

  int64_t vocab_size = 0;
  int64_t hidden_size = 0;
  int64_t max_positions = 0;
  int64_t trained_length = 0;  // the longest text that it is known to have learned from

  PositionEmbedding position_embedding = PositionEmbedding::none;
  float embedding_scale = 1;
  std::vector<LayerSpec> layers;
  NormSpec final_norm;
  bool tied_head = true;
  bool head_bias = false;
  float logit_scale = 1;
  float logit_softcap = 0;
  // Gemma 4 gives each block this many more values for a token, which a third branch lets in. Needs `output_norms`.
  int64_t per_layer_size = 0;

  bool input_major = false;    // the blocks' weights are stored [in, out], as GPT-2's Conv1D has them
  bool control_codes = false;  // every window starts with a code token
  float init_std = 0;
  float residual_init_std = 0;  // of the projections that write to the residual stream
  DType declared_dtype = DType::f32;
  std::vector<TokenId> end_tokens;       // from generation_config.json too
  std::optional<TokenId> padding_token;  // its embedding gets no gradient from the input side

  // The tokens that were added to the model's files, whose rows of the embedding and the head start at the mean.
  std::vector<TokenId> new_tokens = {};
  int64_t new_rows = 0;  // how many of `vocab_size` those files lack

  void add_token(TokenId id);
  int64_t num_layers() const { return std::ssize(layers); }
  // That of the first layer that has any.
  std::optional<RopeSpec> rope() const;
  bool is_multimodal() const { return !names.other_bases.empty(); }
  // Such as "model.layers.3".
  std::string block_name(int64_t index) const { return names.base + names.block + std::to_string(index); }
  std::string embedding_name() const { return names.base + names.embedding.hf + ".weight"; }
  std::string head_name() const { return names.head.hf + ".weight"; }
  // Its dtype is taken as the model's.
  std::string typical_matrix() const { return block_name(0) + "." + names.feed_forward.inputs.back().hf + ".weight"; }
  int64_t default_length() const { return std::min<int64_t>(trained_length, 1024); }
};

// These throw an InputError. `setting` is the key or flag that the length came from.
void check_runs_on(const ModelSpec& spec, const DeviceInfo& device);
void check_length(const ModelSpec& spec, int64_t length, std::string_view setting);

}  // namespace finetune
