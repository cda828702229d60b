// How the model reaches its weights and gradients. Sharding and offload are policies behind these calls, and the
// model knows of none of them.
#pragma once

#include "core/tensor.hpp"
#include "model/architecture.hpp"

namespace finetune {

// The fp32 groups and the adapters stay readable once acquired. Of the others, one is held at a time.
class Parameters {
 public:
  virtual ~Parameters() = default;

  // Makes a group's weights readable on the compute stream. `next` is the one wanted afterwards, or kNoGroup.
  virtual void acquire(GroupId group, GroupId next) = 0;
  virtual void release(GroupId group) = 0;
  // An acquired group, as one vector.
  virtual Tensor weights(GroupId group) = 0;

  // The fp32 vector to add a group's gradient to; absent if the group is frozen.
  virtual Tensor gradient(GroupId group) = 0;
  // Ends a turn of adding to that vector. `more` says that this backward pass will take another turn.
  virtual void gradient_ready(GroupId group, bool more) = 0;
};

}  // namespace finetune
