#include "run/output/run_logs.hpp"

#include "checkpoint/metrics_file.hpp"
#include "checkpoint/own_files.hpp"
#include "core/log.hpp"
#include "report/html_report.hpp"

namespace finetune {
namespace {

constexpr std::chrono::seconds kReportInterval{10};

// A kill may have cut the last line short.
bool is_metrics(std::string_view text) {
  const size_t whole = text.rfind('\n') + 1;
  try {
    parse_metrics(text.substr(0, whole), kMetricsFile);
  } catch (const InputError&) {
    return false;
  }
  constexpr std::string_view kOpening = "{\"step\":";
  return kOpening.starts_with(text.substr(whole, kOpening.size()));
}

// These files change all the time, so their form shows that they are ours, and no checksum.
void replace_own(const fs::path& path, std::string_view contents, bool (*is_ours)(std::string_view)) {
  if (is_taken(path) && !(fs::is_regular_file(fs::symlink_status(path)) && is_ours(read_file(path)))) {
    set_aside(path, "is not as a run writes it");
  }
  write_file_atomically(path, contents);
}

}  // namespace

RunLogs::RunLogs(fs::path output, const RunRecord& record) : output_(std::move(output)) {
  try_to_write(kEventsFolder, [&] { events_.emplace(output_ / kEventsFolder, record); });
  refresh(record);
}

bool RunLogs::try_to_write(const char* name, const std::function<void()>& write) {
  try {
    write();
    return true;
  } catch (const std::exception&) {
    if (warned_of_.insert(name).second) log::warning("{}. The run goes on", current_error().what());
    return false;
  }
}

void RunLogs::rewrite_metrics(const RunRecord& record) {
  replace_own(output_ / kMetricsFile, metrics_lines(record.steps), is_metrics);
  metrics_.emplace(output_ / kMetricsFile, File::Mode::update);
}

void RunLogs::add_step(const RunRecord& record) {
  const StepMetrics& step = record.steps.back();
  if (metrics_ && !try_to_write(kMetricsFile, [&] { metrics_->append(metrics_lines({&step, 1})); })) metrics_.reset();
  if (events_ && !try_to_write(kEventsFolder, [&] { events_->append(step); })) events_.reset();
  if (std::chrono::steady_clock::now() >= next_refresh_) refresh(record);
}

void RunLogs::refresh(const RunRecord& record) {
  try_to_write(kMetricsFile, [&] {
    if (!metrics_ || record.state != RunState::running) rewrite_metrics(record);
  });
  try_to_write(kReportFile, [&] { replace_own(output_ / kReportFile, render_report(record), is_report); });
  next_refresh_ = std::chrono::steady_clock::now() + kReportInterval;
}

}  // namespace finetune
