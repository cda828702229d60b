// A line chart as inline SVG, which takes the width it is given while its text and strokes keep their size.
#pragma once

#include "report/curve.hpp"

namespace finetune {

struct Chart {
  std::string title;
  int64_t last_step = 0;
  bool from_zero = false;
  bool may_be_logarithmic = false;  // it is then so if the values span a wide range
  std::vector<Curve> curves;        // one or two
};

// A <figure> for the report's style sheet. Nothing in the chart is escaped.
std::string render_chart(const Chart& chart);

}  // namespace finetune
