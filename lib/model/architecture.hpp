// A model's layers, and where each of their parameters lies.
//
// Parameters live in a few flat groups, in the element order of the model's files. A group is the unit that is
// gathered, reduced and updated: one per block, one per slice of the vocabulary, one for all the small vectors and one
// for all the adapters.
#pragma once

#include <map>

#include "model/spec.hpp"
#include "model/weights/adapter.hpp"

namespace finetune {

using GroupId = int;
constexpr GroupId kNoGroup = -1;

enum class GroupKind {
  vectors,    // biases and norms: fp32, whole on every rank, no weight decay
  constants,  // fp32, whole on every rank, not trained and not stored
  adapters,   // at the run's precision, and held for a whole pass
  embedding,  // at the run's precision; rarely used rows need full-precision optimizer state
  matrices    // at the run's precision, or in 4 bits when frozen
};

// How a part starts when it is not read from a file.
enum class Fill { zeros, ones, normal, uniform, sinusoids, rotations };

// A run of a tensor's elements inside a group. Whatever no part covers is padding, and stays zero.
struct TensorPart {
  std::string name;
  int64_t first = 0;   // in the tensor
  int64_t offset = 0;  // in the group
  int64_t count = 0;
  Fill fill = Fill::zeros;
  float spread = 0;  // a normal fill's deviation, or a uniform one's bound
};

struct ParameterGroup {
  GroupKind kind = GroupKind::matrices;
  bool trained = false;
  int64_t elements = 0;
  std::vector<TensorPart> parts;

  bool always_fp32() const { return kind == GroupKind::vectors || kind == GroupKind::constants; }
  // The pieces of parts that lie in the group's elements from `first` to `first + count`.
  std::vector<TensorPart> parts_within(int64_t first, int64_t count) const;
};

struct Parameter {
  GroupId group = kNoGroup;
  int64_t offset = 0;
  int64_t rows = 0;
  int64_t cols = 0;

  explicit operator bool() const { return group != kNoGroup; }
  Parameter slice_rows(int64_t first, int64_t count) const { return {group, offset + first * cols, count, cols}; }
};

struct Linear {
  Parameter weight;
  Parameter bias;  // optional
  bool input_major = false;
  // An optional adapter.
  Parameter lora_a;
  Parameter lora_b;
  float lora_scale = 0;

  int64_t outputs() const { return input_major ? weight.cols : weight.rows; }
};

struct NormLayer {
  Parameter weight;
  Parameter bias;  // optional
  float epsilon = 0;
  NormKind kind = NormKind::layer;
};

struct Block {
  std::string name;  // for messages
  GroupId group = kNoGroup;
  NormLayer attention_norm;
  std::vector<Linear> qkv;            // one fused projection, or three
  std::vector<NormLayer> head_norms;  // of the queries and the keys, or none
  Linear attention_out;
  NormLayer mlp_norm;
  std::vector<Linear> mlp_in;  // the gate, if there is one, and the up projection
  Linear mlp_down;
};

// The rows of the embedding or the head for the tokens from `first_token` on.
struct VocabularySlice {
  int64_t first_token = 0;
  Linear table;

  GroupId group() const { return table.weight.group; }
};

using TensorShapes = std::map<std::string, std::vector<int64_t>>;

struct Architecture {
  // `length` is the most tokens a row will have. With adapters, everything else is frozen.
  Architecture(ModelSpec model_spec, int64_t length, LoraSpec lora_spec = {});

  bool has_adapters() const { return adapters != kNoGroup; }
  // The tensors that training changes.
  const TensorShapes& trained_shapes() const { return has_adapters() ? adapter_shapes : shapes; }

  ModelSpec spec;
  LoraSpec lora;
  int64_t padded_vocab_size = 0;
  std::vector<ParameterGroup> groups;  // in the order of first use
  TensorShapes shapes;                 // of the tensors in the model's files
  TensorShapes adapter_shapes;

  GroupId vectors = kNoGroup;
  GroupId adapters = kNoGroup;
  std::vector<VocabularySlice> embedding;
  Parameter positions;  // a row for each: added to the embedding, or the angles of a rotation
  std::vector<Block> blocks;
  NormLayer final_norm;
  std::vector<VocabularySlice> head;  // shares the embedding's groups when tied
};

int64_t count_elements(const TensorShapes& shapes);

}  // namespace finetune
