#include "model/layers/input_stash.hpp"

namespace finetune {

InputStash::InputStash(const Pass& pass, Tensor x, int64_t count)
    : device_(pass.device),
      slots_{Slot{x, device_.create_event()}, Slot{pass.floats(x.rows, x.cols), device_.create_event()}},
      computed_(device_.create_event()) {
  for (int64_t block = 0; block < count; ++block)
    on_host_.push_back(pass.host_arena.take(Use::activations, x.dtype, x.rows, x.cols));
}

void InputStash::move(int64_t block, Stream stream) {
  device_.record(*computed_);
  const OnStream on(device_, stream);
  device_.wait(*computed_);
  if (stream == Stream::download) device_.transfer(on_host_[block], input(block));
  if (stream == Stream::upload) device_.transfer(input(block), on_host_[block]);
  device_.record(*slot(block).moved);
}

void InputStash::before_forward(int64_t block) {
  if (block < std::ssize(on_host_)) move(block, Stream::download);
  device_.wait(*slot(block + 1).moved);
}

void InputStash::before_backward(int64_t block) {
  if (block > 0) move(block - 1, Stream::upload);
  device_.wait(*slot(block).moved);
}

}  // namespace finetune
