#include "report/html_report.hpp"

#include <fmt/chrono.h>
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <ctime>

#include "core/wording.hpp"
#include "report/best_step.hpp"
#include "report/chart.hpp"
#include "report/escape.hpp"
#include "report/style_sheet.hpp"

namespace finetune {
namespace {

constexpr std::string_view kOpening = R"(<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
)";

constexpr int kRefreshSeconds = 15;
// One step's loss is mostly noise, so the headline is the mean of the last tenth of the steps, up to this many.
constexpr size_t kMaxRecentSteps = 50;

int64_t last_step(const RunRecord& record) { return record.steps.empty() ? 0 : record.steps.back().step; }

struct StateWords {
  const char* style;
  const char* title;
};

StateWords state_words(RunState state) {
  if (state == RunState::running) return {"running", "Running"};
  if (state == RunState::stopped) return {"stopped", "Stopped"};
  if (state == RunState::failed) return {"failed", "Failed"};
  return {"finished", "Finished"};
}

std::string bar(int64_t part, int64_t whole) {
  const double share = whole > 0 ? std::clamp(static_cast<double>(part) / static_cast<double>(whole), 0.0, 1.0) : 0;
  return fmt::format(R"(<div class="bar"><div style="width:{:.1f}%"></div></div>)", 100 * share);
}

std::string header(const RunRecord& record) {
  const StateWords state = state_words(record.state);
  std::string remark;
  if (record.state == RunState::running) {
    // A killed run cannot say so, but its time stands still.
    remark = fmt::format(" <small>as of {:%Y-%m-%d %H:%M:%S} UTC</small>", fmt::gmtime(std::time(nullptr)));
  } else if (record.state == RunState::stopped) {
    remark = " <small>The same command resumes it.</small>";
  }
  const std::string notice = record.failure.empty() ? remark_on_result(record) : record.failure;
  const char* style = record.failure.empty() && record.keeps_best ? "note" : "failure text";
  return fmt::format(
      "<header class=\"{}\"><h1>{} <small>{}</small></h1>\n<p><strong>{}</strong> <span>step {} of {}</span>{}</p>\n"
      "{}{}</header>\n",
      state.style, escape_html(record.name), escape_html(record.model), state.title, format_count(last_step(record)),
      format_count(record.total_steps), remark, bar(last_step(record), record.total_steps),
      notice.empty() ? "" : fmt::format(R"(<p class="{}">{}</p>)", style, escape_html(notice)));
}

std::string format_loss(double loss) {
  if (!std::isfinite(loss)) return "not finite";
  return std::abs(loss) < 1e4 ? fmt::format("{:.4f}", loss) : fmt::format("{:.3g}", loss);
}

std::string figure(std::string_view label, const std::string& value, const std::string& remark) {
  return fmt::format("<div><dt>{}</dt><dd>{} <small>{}</small></dd></div>\n", label, value, remark);
}

// The loss, or a measure.
struct Quantity {
  const char* name;
  const char* title;
  bool from_zero = false;

  bool is_loss() const { return std::string_view(name) == "loss"; }
  std::optional<double> in_training(const StepMetrics& step) const {
    if (step.tokens == 0) return std::nullopt;
    return is_loss() ? step.loss : find_measure(step.measures, name);
  }
  std::optional<double> held_out(const std::optional<double>& loss, const Measures& measures) const {
    return is_loss() ? loss : find_measure(measures, std::string(kHeldOutPrefix) + name);
  }
};

// The first is the one to watch. GRPO's loss says nothing of its progress.
std::vector<Quantity> quantities_of(const RunRecord& record) {
  const Measures& measures = record.steps.empty() ? record.initial.measures : record.steps.front().measures;
  if (measures.contains("margin")) return {{"loss", "Loss"}, {"accuracy", "Accuracy", true}, {"margin", "Margin"}};
  if (!measures.contains("length") && !measures.contains("eval_length")) return {{"loss", "Loss"}};
  std::vector<Quantity> shown{
      {"reward", "Reward"}, {"length", "Length in tokens", true}, {"cut_off", "Answers cut off", true}};
  if (measures.contains("kl")) shown.push_back({"kl", "KL divergence", true});
  return shown;
}

std::string training_figure(const std::vector<StepMetrics>& steps, const Quantity& quantity) {
  const auto wanted = static_cast<int64_t>(std::clamp<size_t>(steps.size() / 10, 1, kMaxRecentSteps));
  int64_t count = 0;
  int64_t latest = 0;
  double sum = 0;
  for (auto step = steps.rbegin(); step != steps.rend() && count < wanted; ++step) {
    const std::optional<double> value = quantity.in_training(*step);
    if (!value) continue;
    if (count++ == 0) latest = step->step;
    sum += *value;
  }
  if (count == 0) return "";
  return figure(fmt::format("Training {}", quantity.name), format_loss(sum / static_cast<double>(count)),
                count == 1 ? "at step " + format_count(latest) : "mean of the last " + format_count(count, "step"));
}

std::string held_out_figure(const RunRecord& record, const Quantity& quantity) {
  const std::string label = fmt::format("Held-out {}", quantity.name);
  const std::optional<double> initial = quantity.held_out(record.initial.loss, record.initial.measures);
  for (auto step = record.steps.rbegin(); step != record.steps.rend(); ++step) {
    const std::optional<double> value = quantity.held_out(step->eval_loss, step->measures);
    if (!value) continue;
    return figure(label, format_loss(*value),
                  initial ? format_loss(*initial) + " before training" : "at step " + format_count(step->step));
  }
  return initial ? figure(label, format_loss(*initial), "before training") : "";
}

std::string pace_figures(const RunRecord& record) {
  RunTotals totals;
  for (const StepMetrics& step : record.steps) totals.add(step);
  const double seconds = totals.seconds;
  if (!std::isfinite(seconds) || seconds <= 0) return "";
  const int64_t steps_left = record.total_steps - last_step(record);
  const double step_seconds = seconds / static_cast<double>(record.steps.size());
  const auto speed = [&](int64_t count) {
    const double rate = totals.per_second(count);
    return rate < 10 ? fmt::format("{:.2f}", rate) : format_count(std::llround(rate));
  };
  return figure("Tokens a second", speed(totals.all_tokens),
                fmt::format("{} of them targets; {} trained", speed(totals.targets),
                            format_count(totals.targets, "token"))) +
         figure("Time in steps", format_duration(seconds),
                steps_left > 0 && (record.state == RunState::running || record.state == RunState::stopped)
                    ? fmt::format("about {} to go", format_duration(step_seconds * static_cast<double>(steps_left)))
                    : fmt::format("{:.3g} s a step", step_seconds));
}

std::string figures(const RunRecord& record) {
  const std::vector<Quantity> quantities = quantities_of(record);
  std::string all = training_figure(record.steps, quantities[0]) + held_out_figure(record, quantities[0]);
  if (quantities.size() > 1) all += held_out_figure(record, quantities[1]);
  all += pace_figures(record);
  return all.empty() ? "" : fmt::format("<dl class=\"figures\">\n{}</dl>\n", all);
}

std::string chart_of(const RunRecord& record, const Quantity& quantity) {
  const int64_t last = last_step(record);
  Curve training(quantity.is_loss() ? "Training loss" : "Training", last);
  Curve held_out(quantity.is_loss() ? "Held-out loss" : "Held out", last);
  if (const auto value = quantity.held_out(record.initial.loss, record.initial.measures)) held_out.add(0, *value);
  for (const StepMetrics& step : record.steps) {
    if (const auto value = quantity.in_training(step)) training.add(step.step, *value);
    if (const auto value = quantity.held_out(step.eval_loss, step.measures)) held_out.add(step.step, *value);
  }
  return render_chart({quantity.title, last, quantity.from_zero, quantity.is_loss(), {training, held_out}});
}

std::string charts(const RunRecord& record) {
  if (record.steps.empty()) return "<section><p class=\"note\">The charts appear after the first step.</p></section>\n";
  const int64_t last = last_step(record);
  Curve rate("Learning rate", last);
  Curve norm("Gradient norm", last);
  for (const StepMetrics& step : record.steps) {
    rate.add(step.step, step.learning_rate);
    if (step.tokens > 0) norm.add(step.step, step.gradient_norm);
  }
  const std::vector<Quantity> quantities = quantities_of(record);
  std::string smaller;
  for (const Quantity& quantity : std::span(quantities).subspan(1)) smaller += chart_of(record, quantity);
  return fmt::format("{}<div class=\"pair\">\n{}{}{}</div>\n", chart_of(record, quantities[0]), smaller,
                     render_chart({.title = "Learning rate", .last_step = last, .from_zero = true, .curves = {rate}}),
                     render_chart({.title = "Gradient norm", .last_step = last, .from_zero = true, .curves = {norm}}));
}

std::string section(std::string_view heading, const std::string& contents) {
  return fmt::format("<section><h2>{}</h2>\n{}</section>\n", heading, contents);
}

std::string memory(const RunRecord& record) {
  if (record.memory.empty()) return "";
  int64_t total = 0;
  for (const auto& use : record.memory) total += use.second;
  const auto row = [&](std::string_view attributes, const std::string& label, int64_t bytes) {
    return fmt::format("<tr{}><th>{}</th><td class=\"bytes\">{}</td><td class=\"share\">{}</td></tr>\n", attributes,
                       escape_html(label), format_bytes(bytes), bar(bytes, total));
  };
  std::string rows;
  for (const auto& [label, bytes] : record.memory) rows += row("", label, bytes);
  const std::string budget =
      record.memory_budget > 0 ? fmt::format("<small>of {}</small>", format_bytes(record.memory_budget)) : "";
  rows += fmt::format("<tr class=\"total\"><th>Total</th><td class=\"bytes\">{}</td><td>{}</td></tr>\n",
                      format_bytes(total), budget);
  return section("Memory <small>planned, on each device</small>", "<table>\n" + rows + "</table>");
}

std::string facts(const RunRecord& record) {
  std::string rows;
  for (const auto& [label, value] : record.facts) {
    rows += fmt::format("<tr><th>{}</th><td>{}</td></tr>\n", escape_html(label), escape_html(value));
  }
  return rows.empty() ? "" : section("Run", "<table>\n" + rows + "</table>");
}

// Small models often end in a long run of line breaks, which would look like an empty box.
std::string generated_text(std::string_view text) {
  if (text.empty()) return "<small>No text.</small>";
  const size_t end = text.find_last_not_of('\n') + 1;
  const auto breaks = static_cast<int64_t>(text.size() - end);
  if (breaks <= 2) return escape_html(text);
  return fmt::format("{}{}<small>({})</small>", escape_html(text.substr(0, end)), end > 0 ? "\n" : "",
                     format_count(breaks, "line break"));
}

std::string sample_text(std::string_view label, const std::optional<std::string>& text, std::string_view if_absent) {
  const std::string shown = text ? generated_text(*text) : fmt::format("<small>{}</small>", if_absent);
  return fmt::format("<dl><dt>{}</dt><dd class=\"text\">{}</dd></dl>\n", label, shown);
}

std::string sample_box(const std::string& prompt, const std::string& left, const std::string& right) {
  return fmt::format("<div class=\"sample\"><p class=\"prompt text\">{}</p>\n<div class=\"pair\">{}{}</div></div>\n",
                     escape_html(prompt), left, right);
}

std::string recent_answers(const RunRecord& record) {
  std::string all;
  for (auto shown = record.recent_answers.rbegin(); shown != record.recent_answers.rend(); ++shown) {
    const auto side = [&](const char* which, const ShownAnswers::Answer& answer) {
      return sample_text(
          fmt::format("{} in step {}, with a reward of {:.4g}", which, format_count(shown->step), answer.reward),
          answer.text, "");
    };
    all += sample_box(shown->prompt, side("Best", shown->best), side("Worst", shown->worst));
  }
  return all.empty() ? "" : section("Recent answers", all);
}

std::string samples(const RunRecord& record) {
  const char* if_absent = record.state == RunState::failed ? "The run did not finish." : "Comes when the run finishes.";
  std::string all;
  for (const Sample& sample : record.samples)
    all += sample_box(sample.prompt, sample_text("Before", sample.before, ""),
                      sample_text("After", sample.after, if_absent));
  return all.empty() ? "" : section("Samples", all);
}

std::string tables(const RunRecord& record) {
  const std::string both = memory(record) + facts(record);
  return both.empty() ? "" : fmt::format("<div class=\"pair\">\n{}</div>\n", both);
}

std::string config(const RunRecord& record) {
  if (record.config.empty()) return "";
  return fmt::format("<details><summary>Config</summary><div class=\"text\">{}</div></details>\n",
                     escape_html(record.config));
}

}  // namespace

std::string render_report(const RunRecord& record) {
  const std::string refresh = record.state == RunState::running
                                  ? fmt::format("<meta http-equiv=\"refresh\" content=\"{}\">\n", kRefreshSeconds)
                                  : "";
  return fmt::format(R"({}{}<title>{}: {}</title>
<style>{}</style>
</head>
<body>
{}{}{}{}{}{}</body>
</html>
)",
                     kOpening, refresh, state_words(record.state).title, escape_html(record.name), kReportStyleSheet,
                     header(record), figures(record), charts(record), recent_answers(record) + samples(record),
                     tables(record), config(record));
}

bool is_report(std::string_view text) { return text.starts_with(kOpening) && text.ends_with("</html>\n"); }

}  // namespace finetune
