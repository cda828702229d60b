// A linear layer, with optional LoRA adapters.
//
// It spans all the stored tensors that read the same input, such as q_proj, k_proj and v_proj. Its users see only its
// outputs, so they need not know whether the model's files keep those apart or fused.
#pragma once

#include <span>

#include "model/layers/pass.hpp"

namespace finetune {

// One stored tensor. A layer's parts lie side by side in their group.
struct LinearPart {
  Parameter weight;
  // These are optional.
  Parameter bias;
  Parameter lora_a;
  Parameter lora_b;
};

// A layer's outputs, or their gradients: the same memory in two divisions.
struct LinearOutputs {
  std::vector<Tensor> by_part;
  std::vector<Tensor> by_width;
};

struct Linear {
  std::vector<LinearPart> parts;
  std::vector<int64_t> widths;  // of the outputs, such as those of q, k and v
  bool input_major = false;
  float scale = 1;  // of the outputs, but not of the bias
  float lora_scale = 0;

  // Operands from the arena.
  LinearOutputs take_outputs(const Pass& pass, int64_t tokens) const;

  // `outs` has a tensor for each part.
  void forward(const Pass& pass, std::span<const Tensor> outs, Tensor x) const;
  // For a layer of one part. It leaves the bias to the operation that reads `biased(out)`, which saves a pass.
  void forward_without_bias(const Pass& pass, Tensor out, Tensor x) const;
  Biased biased(const Pass& pass, Tensor out) const { return {out, pass.weights(parts.front().bias)}; }

  // Adds to the layer's own gradients, and writes or adds the input's. With one part, `x_gradient` may be `x`.
  void backward(const Pass& pass, Tensor x_gradient, Write write, std::span<const Tensor> out_gradients,
                Tensor x) const;
};

}  // namespace finetune
