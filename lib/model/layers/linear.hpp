// A linear layer, with optional LoRA adapters.
//
// It spans all the stored tensors that read the same input, such as q_proj, k_proj and v_proj. They lie end to end in
// their group, so they are one matrix and take one GEMM, whether or not the model's files keep them apart.
#pragma once

#include "model/layers/pass.hpp"

namespace finetune {

// A matrix that gives a layer's outputs from `first_output` on.
struct LinearPart {
  Parameter matrix;
  int64_t first_output = 0;
  int64_t outputs = 0;

  Tensor columns_of(Tensor all) const { return all.slice_cols(first_output, outputs); }
};

struct Linear {
  int64_t inputs = 0;
  int64_t outputs = 0;
  // There is more than one only if padding separates the stored tensors, which takes unusual sizes.
  std::vector<LinearPart> weights;
  Parameter bias;  // optional
  bool input_major = false;
  float scale = 1;  // of the outputs, but not of the bias

  // The A matrices of the stored tensors that have adapters, stacked, and each one's B.
  Parameter lora_a;
  std::vector<LinearPart> lora_b;
  float lora_scale = 0;
  float lora_dropout = 0;  // the A matrices share one mask
};

// What rides on a layer's GEMM: out = scale * (the layer without its bias) + bias + residual.
struct Epilogue {
  Tensor bias;
  Tensor residual = {};
  float scale = 1;
};

// One batch's way through a layer.
class LinearPass {
 public:
  // Takes room for x A^T from the arena. The arguments must outlive this. LoRA's dropout takes the key and the
  // slots of `random`, and is off without them.
  LinearPass(const Pass& pass, const Linear& layer, int64_t tokens, const Dropout& random = {});

  Tensor bias() const { return pass_.weights(layer_.bias); }
  void forward(Tensor out, Tensor x, const Epilogue& epilogue);

  // The backward pass has two halves, so that the kernel between them can give `x` back as a by-product. Both come
  // within one scope of the arena.
  void backward_input(Tensor x_gradient, Write write, Tensor out_gradient);
  // Adds to the layer's own gradients. `x` may be absent unless `needs_input`.
  void backward_parameters(Tensor out_gradient, Tensor x);
  bool needs_input() const { return layer_.lora_a || pass_.gradient(layer_.weights.front().matrix); }

 private:
  // What A reads, from the arena if it is not `x`.
  Tensor dropped(Tensor x) const;
  void reduce_rank(Tensor x);
  // The columns of x A^T, or of its gradient, that belong to an adapter.
  Tensor of_adapter(Tensor low, size_t index) const;

  const Pass& pass_;
  const Linear& layer_;
  Dropout dropout_;
  Tensor low_;  // x A^T
  bool has_low_ = false;
  Tensor low_gradient_;
};

}  // namespace finetune
