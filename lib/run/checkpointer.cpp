#include "run/checkpointer.hpp"

#include "core/host.hpp"
#include "core/log.hpp"
#include "core/stop_signal.hpp"
#include "core/wording.hpp"
#include "run/saving.hpp"

namespace finetune {

Checkpointer::Checkpointer(const Job& job, Team& team, std::optional<FolderContents> contents, int64_t checkpoint_bytes,
                           int64_t started, const CheckpointRecord* resumed)
    : job_(job),
      team_(team),
      folder_(job.config.output),
      contents_(std::move(contents)),
      checkpoint_bytes_(checkpoint_bytes),
      started_(started),
      newest_(resumed != nullptr ? resumed->loop.step : 0),
      save_seconds_(resumed != nullptr ? resumed->save_seconds : 0) {}

StopRequest Checkpointer::request() {
  const auto has_room = [&] { return !team_.leads() || free_disk_bytes(folder_.path()) > checkpoint_bytes_; };
  if (stop_signal() != 0) {
    // With no earlier save to go by, trying costs nothing: the end of the grace time cuts it short.
    return save_seconds_ < grace_seconds_left() && has_room() ? StopRequest::save_and_stop : StopRequest::stop;
  }
  if (take_save_request() && has_room()) return StopRequest::save;
  const double minutes = job_.config.saving.minutes;
  const bool due = minutes > 0 && Clock::now() - last_save_ >= std::chrono::duration<double, std::ratio<60>>(minutes);
  return due ? StopRequest::save : StopRequest::none;
}

// The last step is saved too, so that a finished run can be lengthened.
bool Checkpointer::is_due(int64_t step, int64_t total_steps) const {
  const SaveConfig& saving = job_.config.saving;
  return (saving.every > 0 && step % saving.every == 0) || (saving.is_on() && step == total_steps);
}

void Checkpointer::save(Trainer& trainer, CheckpointRecord record, std::span<const StepMetrics> steps) {
  const int64_t step = record.loop.step;
  if (step == newest_) return;
  const Clock::time_point start = Clock::now();
  const auto seconds = [&] { return std::chrono::duration<double>(Clock::now() - start).count(); };
  std::optional<CheckpointWriter> writer;
  if (team_.leads()) folder_.clear_leftovers();
  if (contents_)
    writer.emplace(folder_.path_of(step), job_.model, job_.config.optimizer.rule.kind, *contents_, co_writers(team_));
  const auto write = [&](GroupId group, Field field, int64_t first, Tensor values) {
    writer->write(group, field, first, values);
  };
  save_fields(trainer, team_, kFields, {write, [&] { writer->sync(); }}, [&](int64_t percent) {
    if (seconds() > 1) log::progress(fmt::format("saving step {}: {}%", step, percent));
  });
  if (writer) writer->end_tensors();
  record.save_seconds = seconds();
  if (team_.leads()) writer->finish(record, steps);
  team_.barrier();
  save_seconds_ = seconds();
  last_save_ = Clock::now();
  before_newest_ = std::exchange(newest_, step);
  pruned_ = false;
  log::info("Saved {} in {}", folder_.path_of(step).string(), format_duration(save_seconds_));
}

void Checkpointer::prune() {
  before_newest_.reset();
  if (!std::exchange(pruned_, true) && team_.leads()) folder_.prune(newest_, job_.config.saving.keep, started_, best_);
}

void Checkpointer::disown(int64_t step) {
  if (step != newest_ || !before_newest_) return;
  if (team_.leads()) folder_.mark_diverged(step);
  newest_ = *std::exchange(before_newest_, std::nullopt);
}

std::optional<fs::path> Checkpointer::newest() const {
  return newest_ > 0 ? std::optional(folder_.path_of(newest_)) : std::nullopt;
}

}  // namespace finetune
