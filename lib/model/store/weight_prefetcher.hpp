// Gives the model whole weights on the device, wherever and in whatever form they are held.
//
// A group that is sharded or in host RAM is uploaded and all-gathered into a buffer while the groups before it are in
// use. NF4 weights travel as they are, and are expanded a matrix at a time.
#pragma once

#include "model/store/buffer_ring.hpp"
#include "model/store/held_weights.hpp"
#include "model/store/prefetch_schedule.hpp"

namespace finetune {

class WeightPrefetcher {
 public:
  // With one buffer instead of two, a group cannot travel while another that has travelled is in use.
  WeightPrefetcher(const Rank& rank, const Architecture& model, std::vector<const HeldWeights*> groups,
                   int buffers = 2);

  // These four are those of `Parameters`.
  void begin_pass(const PassShape& shape) { schedule_ = PrefetchSchedule::of_weights(model_, shape); }
  void acquire(GroupId group);
  void release(GroupId group);
  Tensor weights(const Parameter& parameter);

  // Call once the group's `updated` event is recorded: passes this rank's new weights on to the others.
  void publish(GroupId group);

 private:
  BufferRing::Buffer& fetch(GroupId group);
  void all_gather(const WeightVectors& whole) const;

  Rank rank_;
  const Architecture& model_;
  std::vector<const HeldWeights*> groups_;
  PrefetchSchedule schedule_;
  BufferRing buffers_;
  Tensor expanded_;
  Parameter in_expanded_;
};

}  // namespace finetune
