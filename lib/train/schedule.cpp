#include "train/schedule.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace finetune {

double learning_rate_factor(Schedule schedule, int64_t step, int64_t warmup_steps, int64_t total_steps) {
  const int64_t done = step - 1;
  if (done < warmup_steps) return static_cast<double>(done) / static_cast<double>(warmup_steps);
  const double progress =
      static_cast<double>(done - warmup_steps) / static_cast<double>(std::max<int64_t>(1, total_steps - warmup_steps));
  if (schedule == Schedule::cosine) return (1 + std::cos(std::numbers::pi * progress)) / 2;
  return schedule == Schedule::linear ? 1 - progress : 1;
}

bool LossScale::back_off() {
  if (value_ <= 1) return false;
  value_ = std::max(1.0, value_ / 2);
  good_steps_ = 0;
  return true;
}

void LossScale::note_good_step() {
  constexpr int64_t kStepsBeforeGrowth = 2000;
  constexpr double kMaxGrown = 0x1p32;
  if (!dynamic_ || ++good_steps_ < kStepsBeforeGrowth) return;
  if (value_ < kMaxGrown) value_ *= 2;
  good_steps_ = 0;
}

}  // namespace finetune
