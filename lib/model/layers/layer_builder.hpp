// How a layer declares its parameters. Each call gives one its place in a group, its name and its initial values.
#pragma once

#include "model/layers/linear.hpp"
#include "model/layers/norm.hpp"
#include "model/spec.hpp"
#include "model/weights/adapter.hpp"

namespace finetune {

// The block that is being built.
struct BlockScope {
  std::string prefix;  // such as "model.layers.3."
  GroupId group = kNoGroup;
};

class LayerBuilder {
 public:
  // Starts `layout` with the groups of the vectors and the adapters. `length` is the most tokens a row will have.
  LayerBuilder(ParameterLayout& layout, const ModelSpec& spec, const LoraSpec& lora, int64_t length);

  const ModelSpec& spec() const { return spec_; }

  GroupId add_group(GroupKind kind);
  // Appends `parts` to a group, end to end, as one matrix. It may be larger than they are.
  Parameter place(GroupId id, std::vector<TensorPart> parts, int64_t rows, int64_t cols);
  Parameter matrix(GroupId group, const std::string& name, int64_t rows, int64_t cols, float init_std);
  Parameter vector(const std::string& name, int64_t length, Fill fill, int64_t padded_length = 0);
  // A small tensor that is held with the vectors, in fp32. Its first dimension is the rows.
  Parameter small_tensor(const std::string& name, const std::vector<int64_t>& shape, float init_std);
  // Layers with the same frequencies share a table.
  Parameter rope_table(const std::vector<double>& frequencies);

  NormLayer norm(const std::string& module, int64_t size, const NormSpec& norm);
  // From the residual stream to outputs of these `widths`. `names` has one name for all of them, or one for each.
  Linear input_projection(const BlockScope& block, const std::vector<ModuleName>& names,
                          const std::vector<int64_t>& widths, bool bias);
  // Back to the residual stream.
  Linear output_projection(const BlockScope& block, const ModuleName& name, int64_t inputs, bool bias);
  // Lists the modules as ones that LoRA can adapt, and gives `layer` an adapter for each that is a target. The last one
  // also covers the layer's padding.
  void adapt(Linear& layer, const std::vector<LinearShape>& stored);

 private:
  Linear linear(GroupId group, const std::vector<LinearShape>& stored, bool bias, float init_std);

  ParameterLayout& layout_;
  const ModelSpec& spec_;
  const LoraSpec& lora_;
  int64_t length_;
  std::map<std::vector<double>, Parameter> rope_tables_;
};

}  // namespace finetune
