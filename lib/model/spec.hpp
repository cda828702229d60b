// What a model is, as data. A family is a reader of config.json that fills this in; nothing else knows families.
#pragma once

#include <string>
#include <vector>

#include "backend/device.hpp"
#include "backend/operands.hpp"
#include "hub/model_source.hpp"
#include "tokenizer/tokenizer.hpp"

namespace finetune {

enum class Positions { learned, sinusoidal, rotary };

// Llama 3.1 slows the low frequencies down, to reach past the context that it was first trained with.
struct RopeScaling {
  double factor = 1;
  double low_frequency_factor = 0;  // 0 when every frequency is slowed alike
  double high_frequency_factor = 0;
  int64_t original_context = 0;
};

// Module names as transformers has them, without ".weight" or ".bias".
struct ModuleNames {
  std::string base;  // starts the names below, except the head's; files of a bare base model leave it out
  std::string embedding;
  std::string positions;
  std::string block;  // followed by its number, and then by these:
  std::string attention_norm;
  std::vector<std::string> qkv;  // one fused projection, or three
  std::string query_norm;        // these two are empty unless each head is normalised
  std::string key_norm;
  std::string attention_out;
  std::string mlp_norm;
  std::string mlp_gate;  // empty unless the feed-forward layer is SwiGLU
  std::string mlp_up;
  std::string mlp_down;
  std::string final_norm;
  std::string head;
};

struct ModelSpec {
  std::string type;         // model_type in config.json
  std::string family;       // for messages
  std::string torch_class;  // the class that loads our export
  ModuleNames names;

  int64_t vocabulary = 0;
  int64_t width = 0;
  int64_t blocks = 0;
  int64_t heads = 0;
  int64_t kv_heads = 0;
  int64_t head_size = 0;
  int64_t window = 0;          // the most tokens that attention sees, its own included; 0 for all
  int64_t hidden = 0;          // the feed-forward layer's width
  int64_t context = 0;         // the most tokens the model can take
  int64_t trained_length = 0;  // the most it is known to have learned from

  Positions positions = Positions::learned;
  double rope_theta = 0;
  RopeScaling rope_scaling;
  Activation activation = Activation::gelu_tanh;  // unless gated
  NormKind norm = NormKind::layer;
  float norm_epsilon = 0;
  float final_norm_epsilon = 0;
  float embedding_scale = 1;
  bool tied_head = true;
  bool qkv_bias = true;
  bool attention_out_bias = true;
  bool mlp_bias = true;
  bool head_bias = false;
  bool input_major = false;  // linear weights are stored [in, out]
  bool attention_dropout = true;
  bool control_codes = false;  // every window starts with a code token

  float initial_deviation = 0;
  float initial_residual_deviation = 0;  // of the layers that write to the residual stream
  DType declared_dtype = DType::f32;
  std::vector<TokenId> end_tokens;       // from generation_config.json too
  std::optional<TokenId> padding_token;  // its embedding gets no gradient from the input side

  int64_t query_width() const { return heads * head_size; }
  int64_t key_width() const { return kv_heads * head_size; }
  std::string embedding_name() const { return names.base + names.embedding + ".weight"; }
  // Its dtype is taken as the model's.
  std::string typical_matrix() const { return names.base + names.block + "0." + names.mlp_up + ".weight"; }
  bool is_gated() const { return !names.mlp_gate.empty(); }
  bool normalises_heads() const { return !names.query_norm.empty(); }
  // The angle, in radians for each position, of each of a head's head_size / 2 pairs.
  std::vector<double> rope_frequencies() const;
  int64_t default_length() const { return std::min<int64_t>(trained_length, 1024); }
};

// base^(-2j / width) for each pair j of `width` elements.
std::vector<double> inverse_frequencies(double base, int64_t width);

// Reads config.json. An architecture or option that is not implemented is refused by name.
ModelSpec read_spec(ModelSource& source);
// Adds those of the generation_config.json in `source`, if there is one.
void add_end_tokens(ModelSpec& spec, ModelSource& source);

// These throw an InputError. `setting` is the key or flag that the length came from.
void check_runs_on(const ModelSpec& spec, const DeviceInfo& device);
void check_length(const ModelSpec& spec, int64_t length, std::string_view setting);

}  // namespace finetune
