#include "report/curve.hpp"

#include <algorithm>
#include <cmath>

#include "core/arithmetic.hpp"

namespace finetune {
namespace {

// Far enough from a double's limit that sums and differences stay finite.
constexpr double kMaxDrawn = 1e100;

}  // namespace

Curve::Curve(std::string name, int64_t last_step)
    : name_(std::move(name)), steps_per_stretch_(std::max<int64_t>(1, ceil_div(last_step, kMaxStretches))) {}

void Curve::add(int64_t step, double value) {
  if (!std::isfinite(value)) {
    if (not_finite_++ == 0) first_not_finite_step_ = step;
    return;
  }
  if (stretches_.empty() || value > peak_) {
    peak_ = value;
    peak_step_ = step;
  }
  value = std::clamp(value, -kMaxDrawn, kMaxDrawn);
  if (stretches_.empty() || step > stretch_end_) {
    stretches_.push_back({.first = value, .least = value, .most = value});
    stretch_end_ = ceil_div(step, steps_per_stretch_) * steps_per_stretch_;
  }
  Stretch& stretch = stretches_.back();
  const auto count = static_cast<double>(++stretch.count);
  stretch.step += (static_cast<double>(step) - stretch.step) / count;
  stretch.mean += (value - stretch.mean) / count;
  stretch.least = std::min(stretch.least, value);
  stretch.most = std::max(stretch.most, value);
}

}  // namespace finetune
