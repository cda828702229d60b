#include "train/prefetch_schedule.hpp"

#include "core/error.hpp"

namespace finetune {

void PrefetchSchedule::begin(const PassShape& shape) {
  const auto use_head = [&] {
    for (const VocabularySlice& slice : model_.head) order_.push_back(slice.group());
  };
  order_ = {model_.vectors, model_.adapters};
  for (const VocabularySlice& slice : model_.embedding) order_.push_back(slice.group());
  order_.push_back(model_.positions);
  std::erase(order_, kNoGroup);
  for (const Block& block : model_.blocks) order_.push_back(block.group);
  for (int64_t slice = 0; slice < shape.scoring_slices; ++slice) use_head();
  next_ = 0;
  if (shape.training_slices == 0) return;

  for (int64_t slice = 0; slice < shape.training_slices; ++slice) {
    use_head();
    // Going back starts from the last slice of the vocabulary, which is still at hand.
    for (auto part = model_.head.rbegin(); part != model_.head.rend(); ++part) order_.push_back(part->group());
  }
  for (auto block = model_.blocks.rbegin(); block != model_.blocks.rend(); ++block) order_.push_back(block->group);
  // The embedding's backward pass needs no weights, but a tied head shares its gradient.
  gradient_turns_.assign(model_.groups.size(), 1);
  for (const VocabularySlice& slice : model_.head) {
    gradient_turns_[slice.group()] = shape.training_slices + (model_.spec.tied_head ? 1 : 0);
  }
}

GroupId PrefetchSchedule::advance(GroupId group) {
  expect(next_ < order_.size() && order_[next_] == group, "the model uses its groups in the order of the schedule");
  return ++next_ < order_.size() ? order_[next_] : kNoGroup;
}

}  // namespace finetune
