// The order in which a pass uses the model's groups. The parameter store follows it to fetch each group while the one
// before is in use, and to know when a gradient is complete.
#pragma once

#include "model/architecture.hpp"

namespace finetune {

class PrefetchSchedule {
 public:
  explicit PrefetchSchedule(const Architecture& model) : model_(model) {}

  void begin(const PassShape& shape);
  // Notes that `group` is in use, and returns the one that comes next, or kNoGroup.
  GroupId advance(GroupId group);
  // Notes a turn of adding to the group's gradient, and returns whether it was the last in this pass.
  bool end_gradient_turn(GroupId group) { return --gradient_turns_[group] == 0; }

 private:
  const Architecture& model_;
  std::vector<GroupId> order_;
  size_t next_ = 0;
  std::vector<int64_t> gradient_turns_;
};

}  // namespace finetune
