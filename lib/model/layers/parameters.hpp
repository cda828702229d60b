// The parameter store, through which the model reaches its weights and gradients. Sharding, offload and prefetching are
// policies behind these calls, and the model knows of none of them.
#pragma once

#include "core/tensor.hpp"
#include "model/parameter_layout.hpp"

namespace finetune {

// How often a pass runs the head, which takes a slice of the tokens at a time. The scoring slices come first. A pass
// with training slices also goes back through the blocks.
struct PassShape {
  int64_t scoring_slices = 0;
  int64_t training_slices = 0;
};

// The fp32 groups and the adapters stay readable once acquired. Of the others, one is held at a time.
class Parameters {
 public:
  virtual ~Parameters() = default;

  virtual void begin_pass(const PassShape& shape) = 0;

  // Makes a group's weights readable on the compute stream.
  virtual void acquire(GroupId group) = 0;
  virtual void release(GroupId group) = 0;
  // Of an acquired group. A block's matrix is valid only until another is asked for.
  virtual Tensor weights(const Parameter& parameter) = 0;

  // The fp32 vector to add a group's gradient to; absent if the group is frozen.
  virtual Tensor gradient(GroupId group) = 0;
  // Ends a turn of adding to that vector.
  virtual void gradient_ready(GroupId group) = 0;
};

}  // namespace finetune
