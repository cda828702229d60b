// A quantity over the steps of a run, kept at no finer a grain than a chart can show.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace finetune {

// The values of some neighbouring steps.
struct Stretch {
  int64_t count = 0;
  double step = 0;  // their mean
  double first = 0;
  double mean = 0;
  double least = 0;
  double most = 0;
};

class Curve {
 public:
  static constexpr int64_t kMaxStretches = 250;

  Curve(std::string name, int64_t last_step);

  // Steps come in order. A value that is not finite is only counted.
  void add(int64_t step, double value);

  const std::string& name() const { return name_; }
  const std::vector<Stretch>& stretches() const { return stretches_; }
  int64_t steps_per_stretch() const { return steps_per_stretch_; }
  int64_t not_finite() const { return not_finite_; }
  int64_t first_not_finite_step() const { return first_not_finite_step_; }
  double peak() const { return peak_; }
  int64_t peak_step() const { return peak_step_; }

 private:
  std::string name_;
  int64_t steps_per_stretch_;
  int64_t stretch_end_ = 0;
  std::vector<Stretch> stretches_;
  int64_t not_finite_ = 0;
  int64_t first_not_finite_step_ = 0;
  double peak_ = 0;
  int64_t peak_step_ = 0;
};

}  // namespace finetune
