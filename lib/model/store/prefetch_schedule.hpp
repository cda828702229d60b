// The order in which a pass uses the model's groups. The parameter store follows it to fetch each group while those
// before are in use, and to know when a gradient is complete.
#pragma once

#include <algorithm>

#include "model/architecture.hpp"

namespace finetune {

class PrefetchSchedule {
 public:
  // Of the calls of `acquire`.
  static PrefetchSchedule of_weights(const Architecture& model, const PassShape& shape);
  // Of the calls of `gradient_ready`.
  static PrefetchSchedule of_gradients(const Architecture& model, const PassShape& shape);

  // Notes that `group` has had its turn, and returns whether that was its last in this pass.
  bool advance(GroupId group);

  // The first group that is `wanted`, once `skipped` more have had their turn; or kNoGroup. A pass always asks with the
  // same arguments.
  template <class Wanted>
  GroupId next(const Wanted& wanted, size_t skipped = 0) {
    ahead_ = std::max(ahead_, next_ + skipped);
    while (ahead_ < order_.size() && !wanted(order_[ahead_])) ++ahead_;
    return ahead_ < order_.size() ? order_[ahead_] : kNoGroup;
  }

 private:
  void add(GroupId group);
  void add_forwards(const std::vector<VocabularySlice>& slices);
  void add_backwards(const std::vector<VocabularySlice>& slices);
  void add_backwards(const std::vector<Block>& blocks);
  void add_per_layer(const Architecture& model);

  std::vector<GroupId> order_;
  std::vector<size_t> last_turn_;  // of each group
  size_t next_ = 0;
  size_t ahead_ = 0;
};

}  // namespace finetune
