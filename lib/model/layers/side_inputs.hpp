// What reaches Gemma 4's blocks beside the residual stream: per-layer embeddings, and the keys and values of earlier
// blocks. Both last for a whole pass, so a block that is recomputed finds them as they were.
#pragma once

#include "model/architecture.hpp"

namespace finetune {

enum class PassKind { generating, scoring, training };

class SideInputs {
 public:
  // `x` is the tokens' embedding. Takes nothing from the arena for a model that has neither. The arguments must outlive
  // this.
  SideInputs(const Pass& pass, const Architecture& model, const DeviceTokens& tokens, Tensor x, PassKind kind);

  LayerInputs inputs_of(int64_t block, const Dropout& dropout = {}) const;
  // After that of the blocks. Adds to the gradient of `x`.
  void backward(Tensor x_gradient) const;

 private:
  // Returns the projection of the embedding with a row for each token and block, from the arena.
  Tensor project(LinearPass& projection) const;
  float table_scale() const;

  const Pass& pass_;
  const Architecture& model_;
  const DeviceTokens& tokens_;
  std::map<int64_t, SharedKv> shared_;  // by the block that makes them
  Tensor embedded_;                     // `x` as an operand
  Tensor statistics_;
  Tensor per_layer_;  // the blocks' side by side, and later their gradient
};

}  // namespace finetune
