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

struct RopeTables {
  Parameter angles;
  Parameter query_scales;  // optional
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
  // A table that is worked out, and neither stored nor trained.
  Parameter constant(int64_t rows, int64_t cols, const std::function<double(int64_t row, int64_t col)>& formula);
  // Layers with the same RoPE share these.
  RopeTables rope_tables(const RopeSpec& rope);

  NormLayer norm(const std::string& module, int64_t size, const NormSpec& norm);
  // From the residual stream to outputs of these `widths`. `names` has one name for all of them, or one for each.
  // `alternating` is that of the first.
  Linear input_projection(const BlockScope& block, const std::vector<ModuleName>& names,
                          const std::vector<int64_t>& widths, bool bias, int64_t alternating = 0);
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
  std::vector<std::pair<RopeSpec, RopeTables>> rope_tables_;
};

}  // namespace finetune
