// Lets the inputs of recomputed blocks wait in host RAM between the forward and the backward pass.
//
// The residual stream takes turns in two tensors on the device. Going forward, one is downloaded while a block reads it
// and writes the other. Going back, one is uploaded while a block reads the other.
#pragma once

#include "model/layers/pass.hpp"

namespace finetune {

class InputStash {
 public:
  // `x` is the input of block 0. Those of the blocks before `count` go to host RAM, and the next two stay on the
  // device.
  InputStash(const Pass& pass, Tensor x, int64_t count);

  Tensor input(int64_t block) const { return slot(block).values; }
  // After this, the compute stream may run `block` from its input to that of the next.
  void before_forward(int64_t block);
  // After this, it may read the input of `block` again.
  void before_backward(int64_t block);

 private:
  struct Slot {
    Tensor values;
    std::unique_ptr<Event> moved;
  };

  const Slot& slot(int64_t block) const { return slots_.at(static_cast<size_t>(block % 2)); }
  // Starts once the compute stream has done all that it has been given.
  void move(int64_t block, Stream stream);

  Backend& device_;
  std::array<Slot, 2> slots_;
  std::unique_ptr<Event> computed_;
  std::vector<Tensor> on_host_;
};

}  // namespace finetune
