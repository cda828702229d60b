#include "run/output/progress.hpp"

#include <chrono>
#include <cmath>

#include "core/log.hpp"
#include "core/wording.hpp"

namespace finetune {

Progress::Progress(RunRecord record, const std::optional<fs::path>& output) : record_(std::move(record)) {
  for (const StepMetrics& metrics : record_.steps) totals_.add(metrics);
  if (output) logs_.emplace(*output, record_);
}

void Progress::add_step(const StepMetrics& metrics) {
  totals_.add(metrics);
  record_.steps.push_back(metrics);
  if (logs_) logs_->add_step(record_);

  const int64_t steps = record_.total_steps;
  pace_.add_step(metrics.seconds,
                 std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count());
  const double left = pace_.seconds_for(steps - metrics.step);
  const std::string line =
      fmt::format("step {}/{}  loss {:.4f}  {} tokens/s ({} targets/s)  {} left", metrics.step, steps, metrics.loss,
                  format_count(std::llround(totals_.per_second(totals_.all_tokens))),
                  format_count(std::llround(totals_.per_second(totals_.targets))), format_duration(left));
  if (metrics.eval_loss || metrics.step == steps) {
    log::info("{}{}", line, metrics.eval_loss ? fmt::format("  held-out loss {:.4f}", *metrics.eval_loss) : "");
  } else {
    log::progress(line);
  }
}

void Progress::add_final_samples(const std::vector<std::string>& texts) {
  for (size_t i = 0; i < texts.size(); ++i) record_.samples[i].after = texts[i];
}

void Progress::end(RunState state, const std::string& failure) {
  record_.state = state;
  record_.failure = failure;
  if (logs_) logs_->refresh(record_);
}

}  // namespace finetune
