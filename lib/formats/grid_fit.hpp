// Finds the evenly spaced values that best stand for a few weights, which is the search behind every k-quant.
// Another search, even one with less error, moves a model's perplexity by several percent either way. So this weighs
// errors and tries steps as llama.cpp does, and nearly every weight comes out the same.
#pragma once

#include <array>
#include <cstddef>
#include <optional>
#include <span>

namespace finetune {

// A weight is stored as a whole number, its level, and read as `offset + step * level`.
struct Grid {
  float step = 0;
  float offset = 0;
  // Of the step. Its last bit decides the level of a value that lies halfway between two.
  std::optional<float> inverse = {};
};

struct LevelRange {
  int least;
  int most;
};

// What a value's squared error is multiplied by, since the larger weights matter more to a model's loss.
enum class Importance {
  magnitude,  // plus the root mean square of the values
  square
};

class GridFit {
 public:
  // Compilers do not vectorise a sum of floats by themselves.
  using Lanes = float __attribute__((vector_size(16)));

  GridFit() = default;
  // Keeps a view of `values`, which are 16 or 32.
  GridFit(std::span<const float> values, LevelRange levels, Importance importance = Importance::magnitude);

  // For levels on both sides of zero. It has no offset, and its step may be negative.
  Grid centred() const;
  // For levels from zero up. Its offset is not positive.
  Grid shifted() const;

  // Each value gets its nearest level.
  void round(Grid grid, std::span<int> levels) const;

 private:
  // Weighted sums over the values, at their nearest levels in some grid.
  struct Sums {
    float levels;
    float squared_levels;
    float products;  // of a level and its value
  };

  struct Candidate {
    Grid grid;
    float error;
  };

  size_t runs() const;
  Lanes run(size_t index) const;
  Sums sums_at(Grid grid) const;
  float error(Grid grid, Grid rounded_in) const;
  Grid least_squares(Sums sums, bool with_offset) const;
  void try_from(Grid start, bool with_offset, Candidate& best) const;

  std::span<const float> values_;
  LevelRange levels_{};
  std::array<Lanes, 8> importance_{};
  float total_importance_ = 0;
  float sum_ = 0;  // weighted
};

}  // namespace finetune
