// Gives the model whole weights and gradients, however they are divided between the ranks.
//
// Collectives run on their own stream. Sharded weights are gathered, and sharded gradients reduced, through two
// buffers each, so one group travels while the device computes with another. Quantised weights are expanded
// into the same buffers.
#pragma once

#include "model/layers/parameters.hpp"
#include "train/group_state.hpp"

namespace finetune {

class ShardedParameters final : public Parameters {
 public:
  ShardedParameters(const Rank& rank, std::vector<GroupState>& groups, DType precision);

  void acquire(GroupId group, GroupId next) override;
  void release(GroupId group) override;
  Tensor weights(GroupId group) override;
  Tensor gradient(GroupId group) override;
  void gradient_ready(GroupId group, bool more) override;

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
  BufferPair gathered_;
  BufferPair reduced_;
  std::unique_ptr<Event> hand_over_;
  bool last_micro_batch_ = true;
};

}  // namespace finetune
