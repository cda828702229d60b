// A model's linear layers by name and size, and which of them LoRA adapts.
#pragma once

#include "model/spec.hpp"
#include "model/weights/adapter.hpp"

namespace finetune {

struct LinearShape {
  std::string module;  // in full
  int64_t inputs = 0;
  int64_t outputs = 0;
  bool has_bias = false;
};

struct BlockShapes {
  BlockShapes(const ModelSpec& spec, int64_t index);

  std::string prefix;  // "model.layers.3."
  std::vector<LinearShape> qkv;
  LinearShape attention_out;
  std::vector<LinearShape> mlp_in;  // the gate, if there is one, and the up projection
  LinearShape mlp_down;
};

// Those of the blocks in order, and then the head.
std::vector<LinearShape> linear_shapes(const ModelSpec& spec);

// What people call a module: "q_proj", or "ffn.0", since a bare number would name a block too.
std::string short_name(const std::string& module);

// No targets mean every linear layer of the blocks. A target that matches nothing is an InputError.
std::set<std::string> modules_matching(const ModelSpec& spec, const std::vector<std::string>& targets);

// Checks that the adapter was made for a model of this shape.
void check_adapter(const Adapter& adapter, const ModelSpec& spec);

}  // namespace finetune
