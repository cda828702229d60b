// Where each of a model's parameters lies.
//
// Parameters live in a few flat groups, in the element order of the model's files. A group is the unit that is
// gathered, reduced and updated, like a flat parameter in FSDP. There is one for each block, one for each slice of the
// vocabulary, one for all the small vectors and one for all the adapters.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "core/tensor.hpp"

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
enum class Fill { zeros, ones, normal, uniform, formula };

// A run of a tensor's elements inside a group. Whatever no part covers is padding, and stays zero.
struct TensorPart {
  std::string name;
  int64_t first = 0;   // in the tensor
  int64_t offset = 0;  // in the group
  int64_t count = 0;
  Fill fill = Fill::zeros;
  float spread = 0;  // a normal fill's deviation, or a uniform one's bound
  std::function<double(int64_t element)> formula = {};
};

struct ParameterGroup {
  GroupKind kind = GroupKind::matrices;
  bool trained = false;
  bool in_head = false;
  int64_t elements = 0;
  std::vector<TensorPart> parts;

  bool always_fp32() const { return kind == GroupKind::vectors || kind == GroupKind::constants; }
  // The others are small, and are read throughout a pass.
  bool can_stream() const { return kind == GroupKind::embedding || kind == GroupKind::matrices; }
  // The pieces of parts that lie in the group's elements from `first` to `first + count`.
  std::vector<TensorPart> parts_within(int64_t first, int64_t count) const;
};

struct Parameter {
  GroupId group = kNoGroup;
  int64_t offset = 0;
  int64_t rows = 0;
  int64_t cols = 0;

  explicit operator bool() const { return group != kNoGroup; }
  bool operator==(const Parameter&) const = default;
  int64_t elements() const { return rows * cols; }
  // Its part of a vector that is laid out like its group.
  Tensor within(Tensor vector) const { return vector.slice_cols(offset, elements()).reshape(rows, cols); }
  Parameter slice_rows(int64_t first, int64_t count) const { return {group, offset + first * cols, count, cols}; }
};

using TensorShapes = std::map<std::string, std::vector<int64_t>>;

int64_t count_elements(const TensorShapes& shapes);

// A torch.nn.Linear of the model, which LoRA may adapt.
struct LinearShape {
  std::string module;  // in full
  int64_t inputs = 0;
  int64_t outputs = 0;
  // Unless it is 0, the outputs alternate in runs of so many. The layer has the second of each two, and then the first.
  int64_t alternating = 0;
};

struct ParameterLayout {
  bool has_adapters() const { return adapters != kNoGroup; }
  // The tensors that training changes.
  const TensorShapes& trained_shapes() const { return has_adapters() ? adapter_shapes : shapes; }

  std::vector<ParameterGroup> groups;  // in the order of first use
  GroupId vectors = kNoGroup;
  GroupId adapters = kNoGroup;
  GroupId positions = kNoGroup;  // the position embedding, or RoPE's tables
  TensorShapes shapes;           // of the tensors in the model's files
  TensorShapes adapter_shapes;
  std::vector<LinearShape> linears;  // those of the blocks in order, and then the head
  int64_t largest_matrix = 0;        // the most elements that a block's GEMM reads at once
};

}  // namespace finetune
