#include "formats/grid_fit.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

namespace finetune {
namespace {

using Lanes = GridFit::Lanes;
constexpr size_t kLanes = sizeof(Lanes) / sizeof(float);

float sum_of(Lanes lanes) { return (lanes[0] + lanes[1]) + (lanes[2] + lanes[3]); }

class NearestLevel {
 public:
  NearestLevel(Grid grid, LevelRange range)
      : inverse_(std::abs(grid.step) < std::numeric_limits<float>::min() ? 0 : grid.inverse.value_or(1 / grid.step)),
        offset_(grid.offset),
        least_(Lanes{} + static_cast<float>(range.least)),
        most_(Lanes{} + static_cast<float>(range.most)) {}

  Lanes operator()(Lanes values) const {
    // Floats this large are whole numbers, so the addition does the rounding.
    constexpr float kWhole = 0x1.8p23F;
    const Lanes exact = (values - offset_) * inverse_;
    const Lanes raised = exact > least_ ? exact : least_;
    return ((raised < most_ ? raised : most_) + kWhole) - kWhole;
  }

 private:
  float inverse_;
  float offset_;
  Lanes least_;
  Lanes most_;
};

}  // namespace

size_t GridFit::runs() const { return values_.size() / kLanes; }

Lanes GridFit::run(size_t index) const {
  Lanes lanes{};
  std::memcpy(&lanes, &values_[index * kLanes], sizeof lanes);
  return lanes;
}

GridFit::GridFit(std::span<const float> values, LevelRange levels, Importance kind) : values_(values), levels_(levels) {
  Lanes squares{};
  for (size_t i = 0; i < runs(); ++i) squares += run(i) * run(i);
  const float typical = std::sqrt(sum_of(squares) / static_cast<float>(values.size()));
  for (size_t i = 0; i < runs(); ++i) {
    const Lanes some = run(i);
    const Lanes importance = importance_.at(i) =
        kind == Importance::square ? some * some : typical + (some < 0 ? -some : some);
    total_importance_ += sum_of(importance);
    sum_ += sum_of(importance * some);
  }
}

GridFit::Sums GridFit::sums_at(Grid grid) const {
  const NearestLevel nearest(grid, levels_);
  Lanes levels{};
  Lanes squared_levels{};
  Lanes products{};
  for (size_t i = 0; i < runs(); ++i) {
    const Lanes level = nearest(run(i));
    const Lanes weighted = importance_[i] * level;
    levels += weighted;
    squared_levels += weighted * level;
    products += weighted * run(i);
  }
  return {sum_of(levels), sum_of(squared_levels), sum_of(products)};
}

float GridFit::error(Grid grid, Grid rounded_in) const {
  const NearestLevel nearest(rounded_in, levels_);
  Lanes errors{};
  for (size_t i = 0; i < runs(); ++i) {
    const Lanes gap = grid.step * nearest(run(i)) + grid.offset - run(i);
    errors += importance_[i] * gap * gap;
  }
  return sum_of(errors);
}

void GridFit::round(Grid grid, std::span<int> levels) const {
  const NearestLevel nearest(grid, levels_);
  for (size_t i = 0; i < runs(); ++i) {
    const Lanes level = nearest(run(i));
    for (size_t lane = 0; lane < kLanes; ++lane) levels[i * kLanes + lane] = static_cast<int>(level[lane]);
  }
}

Grid GridFit::least_squares(Sums sums, bool with_offset) const {
  const float determinant = total_importance_ * sums.squared_levels - sums.levels * sums.levels;
  if (with_offset && determinant > 0) {
    const Grid free{(total_importance_ * sums.products - sums.levels * sum_) / determinant,
                    (sums.squared_levels * sum_ - sums.levels * sums.products) / determinant};
    if (free.offset <= 0 && free.step >= 0) return free;
  }
  const float step = sums.squared_levels > 0 ? sums.products / sums.squared_levels : 0;
  return {with_offset ? std::max(step, 0.0F) : step};
}

// Rounds the values in `start`, and fits a grid to the levels that they get.
void GridFit::try_from(Grid start, bool with_offset, Candidate& best) const {
  const Grid fitted = least_squares(sums_at(start), with_offset);
  if (const float fitted_error = error(fitted, start); fitted_error < best.error) best = {fitted, fitted_error};
}

// There is one more level below zero than above, and the value of largest magnitude gets that side.
Grid GridFit::centred() const {
  const float extreme = std::ranges::max(values_, {}, [](float value) { return std::abs(value); });
  const auto overhung = [&](int tenths) {
    return Grid{extreme / (static_cast<float>(levels_.least) - 0.1F * static_cast<float>(tenths))};
  };
  Candidate best{overhung(0), error(overhung(0), overhung(0))};
  // It lies on the last level, and then from 0.9 of a step inside that to as far outside.
  try_from(overhung(0), /*with_offset=*/false, best);
  for (int tenths = -9; tenths <= 9; ++tenths) try_from(overhung(tenths), /*with_offset=*/false, best);
  return best.grid;
}

Grid GridFit::shifted() const {
  const float highest = std::ranges::max(values_);
  const auto overhung = [&](float offset, int tenths) {
    const float steps = static_cast<float>(levels_.most) + 0.1F * static_cast<float>(tenths);
    return Grid{(highest - offset) / steps, offset, steps / (highest - offset)};
  };
  const Grid spanning = overhung(std::min(std::ranges::min(values_), 0.0F), 0);
  Candidate best{spanning, error(spanning, spanning)};
  // The highest value lies from a step inside the grid, or half of one with 5 bits, to a step outside.
  for (int tenths = levels_.most > 15 ? -5 : -10; tenths <= 10; ++tenths)
    try_from(overhung(best.grid.offset, tenths), /*with_offset=*/true, best);
  return best.grid;
}

}  // namespace finetune
