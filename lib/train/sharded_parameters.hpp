// The parameter store of a training run. It gives the model whole weights and gradients, however ZeRO has divided them
// between the ranks.
//
// Collectives run on their own stream. Sharded weights are all-gathered, and sharded gradients reduce-scattered,
// through two buffers each, so one group is prefetched while the device computes with another. NF4 weights are
// dequantised into the same buffers.
#pragma once

#include "train/group_state.hpp"
#include "train/prefetch_schedule.hpp"

namespace finetune {

class ShardedParameters final : public Parameters {
 public:
  ShardedParameters(const Rank& rank, std::vector<GroupState>& groups, const Workload& workload);

  void begin_pass(const PassShape& shape) override { schedule_.begin(shape); }
  void acquire(GroupId group) override;
  void release(GroupId group) override;
  Tensor weights(GroupId group) override;
  Tensor gradient(GroupId group) override;
  void gradient_ready(GroupId group) override;

  // Gradients that a rank holds whole are summed over the ranks only during a step's last micro-batch.
  void begin_micro_batch(bool last) { last_micro_batch_ = last; }
  // Holds the compute stream until every collective so far is done.
  void join();
  // Call once the group's `updated` event is recorded: passes this rank's new weights on to the others.
  void publish(GroupId group);

 private:
  struct Buffer {
    Tensor memory;
    GroupId group = kNoGroup;
    std::unique_ptr<Event> filled;
    std::unique_ptr<Event> free;
  };

  struct BufferPair {
    std::array<Buffer, 2> buffers;
    size_t newest = 0;

    Buffer& current() { return buffers.at(newest); }
    Buffer& other() { return buffers.at(newest = 1 - newest); }
    Buffer* find(GroupId group);
  };

  void allocate(BufferPair& pair, DType dtype, int64_t elements) const;
  Buffer& gather(GroupId group);

  Rank rank_;
  std::vector<GroupState>& groups_;
  PrefetchSchedule schedule_;
  BufferPair gathered_;
  BufferPair reduced_;
  std::unique_ptr<Event> hand_over_;
  bool last_micro_batch_ = true;
};

}  // namespace finetune
