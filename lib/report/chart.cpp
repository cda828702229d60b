#include "report/chart.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "core/wording.hpp"

namespace finetune {
namespace {

constexpr size_t kMaxDots = 40;
constexpr double kSpikeFactor = 4;
constexpr double kWideRange = 4;
constexpr double kLeastLogarithmic = 1e-8;
constexpr double kSmallestSpan = 1e-30;

struct Axis {
  double low;
  double high;
  double tick;

  bool logarithmic = false;  // `tick` is then the lowest

  double percent(double value) const {
    const double share =
        logarithmic ? std::log(std::max(value, low) / low) / std::log(high / low) : (value - low) / (high - low);
    return std::clamp(100 * share, 0.0, 100.0);
  }

  std::vector<double> ticks() const {
    std::vector<double> values;
    if (!logarithmic) {
      for (int index = 0; index <= static_cast<int>((high - low) / tick + 1e-6); ++index)
        values.push_back(low + index * tick);
      return values;
    }
    // Many decades leave room only for their powers of ten.
    const bool crowded = high / low > 300;
    for (int power = static_cast<int>(std::floor(std::log10(low))); std::pow(10.0, power) <= high * 1.001; ++power) {
      for (const double factor : {1, 2, 5}) {
        const double value = factor * std::pow(10.0, power);
        if (value >= low * 0.999 && value <= high * 1.001 && (factor == 1 || !crowded)) values.push_back(value);
      }
    }
    return values;
  }
};

struct Frame {
  Axis steps;
  Axis values;

  double x(double step) const { return steps.percent(step); }
  double y(double value) const { return 100 - values.percent(value); }
  std::string point(double step, double value) const { return fmt::format("{:.2f},{:.2f} ", x(step), y(value)); }
};

// One, two or five times a power of ten, which cuts the span into at most `parts`.
double round_tick(double span, int parts) {
  const double least = span / parts;
  const double power = std::pow(10.0, std::floor(std::log10(least)));
  for (const double factor : {1, 2, 5}) {
    if (factor * power >= least * (1 - 1e-9)) return factor * power;
  }
  return 10 * power;
}

double quantile(const std::vector<Stretch>& stretches, double Stretch::*field, double share) {
  std::vector<double> values;
  values.reserve(stretches.size());
  for (const Stretch& stretch : stretches) values.push_back(stretch.*field);
  std::sort(values.begin(), values.end());
  return values[static_cast<size_t>(share * static_cast<double>(values.size() - 1))];
}

// Above this a value would flatten the rest of its curve. A high start is part of the story, so it is never a spike.
double spike_threshold(const std::vector<Stretch>& stretches) {
  const double usual = std::max(quantile(stretches, &Stretch::most, 0.8), stretches.front().first);
  return usual > 0 ? kSpikeFactor * usual : HUGE_VAL;
}

Axis value_axis(const Chart& chart) {
  double low = chart.from_zero ? 0 : HUGE_VAL;
  double high = -HUGE_VAL;
  for (const Curve& curve : chart.curves) {
    if (curve.stretches().empty()) continue;
    const double threshold = spike_threshold(curve.stretches());
    for (const Stretch& stretch : curve.stretches()) {
      low = std::min(low, stretch.least);
      for (const double value : {stretch.least, stretch.mean, stretch.most}) {
        if (value <= threshold) high = std::max(high, value);
      }
    }
  }
  if (high - low < std::max(1e-3 * std::abs(high), kSmallestSpan)) {
    const double margin = std::abs(high) < kSmallestSpan ? 1 : 0.05 * std::abs(high);
    low = low >= 0 ? std::max(0.0, low - margin) : low - margin;
    high += margin;
  }
  if (chart.may_be_logarithmic && low > kLeastLogarithmic && high > kWideRange * low && high < 1 / kLeastLogarithmic) {
    // The reciprocal of one, two or five times a power of ten is another such number.
    const double lowest = 1 / round_tick(1 / low, 1);
    return {lowest, round_tick(high, 1), lowest, /*logarithmic=*/true};
  }
  const double tick = round_tick(high - low, 5);
  return {std::floor(low / tick) * tick, std::ceil(high / tick - 1e-9) * tick, tick};
}

Axis step_axis(int64_t last_step) {
  const auto last = static_cast<double>(std::max<int64_t>(1, last_step));
  return {0, last, std::max(1.0, round_tick(last, 5))};
}

// "2.5e-5", where fmt would give "2.5e-05".
std::string with_exponent(double value) {
  const std::string text = fmt::format("{:.4e}", value);
  const size_t letter = text.find('e');
  const size_t end = text.find_last_not_of('.', text.find_last_not_of('0', letter - 1)) + 1;
  return fmt::format("{}e{}", text.substr(0, end), std::stoi(text.substr(letter + 1)));
}

std::string value_label(const Axis& axis, double value) {
  if (axis.logarithmic) return value < 0.001 || value >= 1e5 ? with_exponent(value) : fmt::format("{:g}", value);
  if (std::abs(value) < axis.tick / 2) return "0";
  const double largest = std::max(std::abs(axis.low), std::abs(axis.high));
  if (largest < 0.01 || largest >= 1e5) return with_exponent(value);
  return fmt::format("{:.{}f}", value, std::max(0, static_cast<int>(std::ceil(-std::log10(axis.tick) - 1e-6))));
}

std::string step_label(const Axis& axis, double step) {
  if (step == 0 || axis.high < 1e4) return format_count(std::llround(step));
  return step < 1e6 ? fmt::format("{:g}k", step / 1e3) : fmt::format("{:g}M", step / 1e6);
}

std::string grid(const Frame& frame) {
  std::string svg;
  for (const double value : frame.values.ticks()) {
    svg += fmt::format(R"(<line x2="100%" y1="{0:.2f}%" y2="{0:.2f}%"/>)"
                       R"(<text class="value" x="-8" y="{0:.2f}%" dy="4">{1}</text>)",
                       frame.y(value), value_label(frame.values, value));
  }
  for (const double step : frame.steps.ticks()) {
    svg += fmt::format(R"(<text class="step" x="{:.2f}%" y="100%" dy="18">{}</text>)", frame.x(step),
                       step_label(frame.steps, step));
  }
  return svg;
}

bool is_averaged(const Curve& curve) {
  const auto& stretches = curve.stretches();
  return std::any_of(stretches.begin(), stretches.end(), [](const Stretch& stretch) { return stretch.count > 1; });
}

bool is_off_the_scale(const Frame& frame, double value) { return value > frame.values.high + frame.values.tick * 1e-6; }

std::string drawing(const Frame& frame, const Curve& curve) {
  const std::vector<Stretch>& stretches = curve.stretches();
  std::string line;
  std::string band;
  std::string marks;
  for (const Stretch& stretch : stretches) {
    line += frame.point(stretch.step, stretch.mean);
    // The outline runs back along the least values, and then forward along the greatest.
    band.insert(0, frame.point(stretch.step, stretch.least)).append(frame.point(stretch.step, stretch.most));
    if (is_off_the_scale(frame, stretch.most)) {
      marks += fmt::format(R"(<circle class="spike" cx="{:.2f}%" r="3.5"/>)", frame.x(stretch.step));
    } else if (stretches.size() <= kMaxDots) {
      marks += fmt::format(R"(<circle cx="{:.2f}%" cy="{:.2f}%" r="3"><title>step {}: {:.4g}</title></circle>)",
                           frame.x(stretch.step), frame.y(stretch.mean), format_count(std::llround(stretch.step)),
                           stretch.mean);
    }
  }
  return fmt::format(R"(<svg viewBox="0 0 100 100" preserveAspectRatio="none">{}<polyline points="{}"/></svg>{})",
                     is_averaged(curve) ? fmt::format(R"(<polygon points="{}"/>)", band) : "", line, marks);
}

std::string note(const std::string& text) { return fmt::format("<p class=\"note\">{}</p>\n", text); }

std::string plot(const Chart& chart) {
  const Frame frame{step_axis(chart.last_step), value_axis(chart)};
  std::string svg = grid(frame);
  std::string notes = frame.values.logarithmic ? note("The scale is logarithmic.") : "";
  for (size_t index = 0; index < chart.curves.size(); ++index) {
    const Curve& curve = chart.curves[index];
    if (curve.stretches().empty()) continue;
    svg += fmt::format("\n<g class=\"curve{}\">{}</g>", index, drawing(frame, curve));
    if (index == 0 && is_averaged(curve)) {
      notes += note(fmt::format("The line is the mean of every {}, and the band is their range.",
                                format_count(curve.steps_per_stretch(), "step")));
    }
    if (is_off_the_scale(frame, curve.peak())) {
      notes += note(fmt::format("{} goes off the scale at the rings, up to {:.4g} at step {}.", curve.name(),
                                curve.peak(), format_count(curve.peak_step())));
    }
  }
  return fmt::format("<div class=\"plot\"><svg role=\"img\" aria-label=\"{} by step\">{}</svg></div>\n{}", chart.title,
                     svg, notes);
}

}  // namespace

std::string render_chart(const Chart& chart) {
  std::string legend;
  std::string notes;
  for (size_t index = 0; index < chart.curves.size(); ++index) {
    const Curve& curve = chart.curves[index];
    if (!curve.stretches().empty()) legend += fmt::format(R"(<span class="curve{}">{}</span>)", index, curve.name());
    if (curve.not_finite() > 0) {
      notes += note(fmt::format("{} is not finite at {}, first at step {}.", curve.name(),
                                format_count(curve.not_finite(), "step"), format_count(curve.first_not_finite_step())));
    }
  }
  return fmt::format("<figure><figcaption><h2>{} <small>by step</small></h2>{}</figcaption>\n{}{}</figure>\n",
                     chart.title, chart.curves.size() > 1 ? "<p>" + legend + "</p>" : "",
                     legend.empty() ? note("Nothing to draw.") : plot(chart), notes);
}

}  // namespace finetune
