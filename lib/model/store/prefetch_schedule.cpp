#include "model/store/prefetch_schedule.hpp"

#include "core/error.hpp"

namespace finetune {

void PrefetchSchedule::add(GroupId group) {
  if (group == kNoGroup) return;
  if (group >= std::ssize(last_turn_)) last_turn_.resize(static_cast<size_t>(group) + 1);
  last_turn_[group] = order_.size();
  order_.push_back(group);
}

void PrefetchSchedule::add_forwards(const std::vector<VocabularySlice>& slices) {
  for (const VocabularySlice& slice : slices) add(slice.group());
}

void PrefetchSchedule::add_backwards(const std::vector<VocabularySlice>& slices) {
  for (auto slice = slices.rbegin(); slice != slices.rend(); ++slice) add(slice->group());
}

void PrefetchSchedule::add_backwards(const std::vector<Block>& blocks) {
  for (auto block = blocks.rbegin(); block != blocks.rend(); ++block) add(block->group);
}

void PrefetchSchedule::add_per_layer(const Architecture& model) {
  if (!model.per_layer) return;
  add_forwards(model.per_layer->table);
  add(model.per_layer->group);
}

PrefetchSchedule PrefetchSchedule::of_weights(const Architecture& model, const PassShape& shape) {
  PrefetchSchedule schedule;
  schedule.add(model.vectors);
  schedule.add(model.adapters);
  schedule.add_forwards(model.embedding);
  schedule.add(model.positions);
  schedule.add_per_layer(model);
  for (const Block& block : model.blocks) schedule.add(block.group);
  for (int64_t slice = 0; slice < shape.scoring_slices; ++slice) schedule.add_forwards(model.head);
  for (int64_t slice = 0; slice < shape.training_slices; ++slice) {
    schedule.add_forwards(model.head);
    // Going back starts from the last slice of the vocabulary, which is still at hand.
    schedule.add_backwards(model.head);
  }
  if (shape.training_slices == 0) return schedule;
  schedule.add_backwards(model.blocks);
  // The tables' backward pass needs no weights.
  if (model.per_layer) schedule.add(model.per_layer->group);
  return schedule;
}

PrefetchSchedule PrefetchSchedule::of_gradients(const Architecture& model, const PassShape& shape) {
  PrefetchSchedule schedule;
  if (shape.training_slices == 0) return schedule;
  for (int64_t slice = 0; slice < shape.training_slices; ++slice) schedule.add_backwards(model.head);
  schedule.add_backwards(model.blocks);
  schedule.add_per_layer(model);
  schedule.add(model.has_adapters() ? model.adapters : model.vectors);
  schedule.add(model.position_embedding.group);
  schedule.add_forwards(model.embedding);
  return schedule;
}

bool PrefetchSchedule::advance(GroupId group) {
  expect(next_ < order_.size() && order_[next_] == group, "the model uses its groups in the order of the schedule");
  return last_turn_[group] == next_++;
}

}  // namespace finetune
