// The time that is left, from the steps that this process has taken. Those before a restart may have run on other
// hardware.
#pragma once

#include <cstdint>

namespace finetune {

class Pace {
 public:
  // A step took `seconds`, and ended at `now` on a steady clock.
  void add_step(double seconds, double now) {
    if (steps_++ == 0) {
      first_ended_ = now;
      seconds_per_step_ = seconds;
      return;
    }
    // The first step also warms up, so it stops counting. What comes between steps, such as evaluation, does count.
    seconds_per_step_ = (now - first_ended_) / static_cast<double>(steps_ - 1);
  }

  double seconds_for(int64_t steps) const { return seconds_per_step_ * static_cast<double>(steps); }

 private:
  int64_t steps_ = 0;
  double first_ended_ = 0;
  double seconds_per_step_ = 0;
};

}  // namespace finetune
