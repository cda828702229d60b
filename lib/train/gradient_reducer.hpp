// Sums each group's gradient over the micro-batches and the ranks, wherever the sum is held.
//
// The model always adds to a whole fp32 gradient on the device. Where the sum is sharded, has 16 bits or is in host
// RAM, one of two buffers stands in for it, and leaves on other streams while the next group is computed. The device
// does every addition, in the same order wherever the sum is, so offload does not change a bit.
#pragma once

#include "model/store/buffer_ring.hpp"
#include "model/store/prefetch_schedule.hpp"
#include "train/group_state.hpp"

namespace finetune {

class GradientReducer {
 public:
  GradientReducer(const Rank& rank, const Architecture& model, const std::vector<GroupState>& groups);

  // Forgets the sums, apart from those that the model adds to in place. `key` is for rounding 16-bit ones.
  void begin_step(uint64_t key);
  // Gradients that a rank holds whole are summed over the ranks only during a step's last micro-batch.
  void begin_micro_batch(bool last) { last_micro_batch_ = last; }

  // These three are those of `Parameters`.
  void begin_pass(const PassShape& shape) { schedule_ = PrefetchSchedule::of_gradients(model_, shape); }
  Tensor gradient(GroupId group);
  void gradient_ready(GroupId group);

  // Waits for the sums, and adds the squares of this rank's share of them to `total`.
  void add_squares(Tensor total);

 private:
  Tensor vector_in(const BufferRing::Buffer& buffer, GroupId group) const;
  BufferRing::Buffer& fetch_sum(GroupId group);
  void add_to_sum(GroupId group, Tensor turn);

  Rank rank_;
  const Architecture& model_;
  const std::vector<GroupState>& groups_;
  PrefetchSchedule schedule_;
  BufferRing buffers_;
  Tensor stage_;  // for a chunk of a sum in host RAM
  std::unique_ptr<Event> hand_over_;
  BufferRing::Buffer* open_ = nullptr;  // that the model is adding to
  std::vector<int64_t> turns_;          // that each group has had in this step
  uint64_t key_ = 0;
  bool last_micro_batch_ = true;
};

}  // namespace finetune
