#include "run/run.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <ctime>
#include <nlohmann/json.hpp>

#include "chat/chat_template.hpp"
#include "checkpoint/metrics_file.hpp"
#include "core/host.hpp"
#include "core/log.hpp"
#include "core/stop_signal.hpp"
#include "core/wording.hpp"
#include "plan/plan_report.hpp"
#include "run/output/disk_needs.hpp"
#include "run/output/profile_report.hpp"
#include "run/output/run_summary.hpp"
#include "run/output/saved_contents.hpp"

namespace finetune {
namespace {

// A folder that exists is locked before anything in it is read. A new one waits until the inputs have been checked.
std::optional<OutputFolder> claim_if_present(const RunConfig& config, const Team& team) {
  if (!team.leads() || !fs::exists(config.output)) return std::nullopt;
  return std::optional<OutputFolder>(std::in_place, config);
}

}  // namespace

Run::Run(const RunConfig& config, Team& team)
    : team_(team),
      output_(claim_if_present(config, team)),
      newest_(peek_newest_checkpoint(config.output)),
      started_(settle_start_time(config)),
      job_(config),
      workload_(job_.workload_on(team.hardware().device)),
      corpus_(job_),
      samples_(job_, corpus_),
      plan_(choose_plan()),
      initial_(job_.initial_weights()),
      inputs_(describe_inputs(job_, corpus_, initial_)),
      resumed_(open_newest_checkpoint(job_, inputs_, corpus_)),
      record_(new_record({job_, corpus_, plan_, team.device().info(), placement()}, device_budget_)) {
  log::info("{}", corpus_.summary());
  if (config.lora && team.leads()) warn_of_untrained_tokens();
  prepare_output();
}

Placement Run::placement() const {
  return {team_.device().info().kind, team_.communicator().size(), workload_.precision};
}

// Some chat templates print the date, and the rows must be the same on every rank and after every restart.
int64_t Run::settle_start_time(const RunConfig& config) {
  if (newest_) check_settings(*newest_, config);
  team_.start_watching();
  const int64_t started = team_.all_min(newest_ ? newest_->record.started : std::time(nullptr));
  team_.stop_watching();
  set_template_time(started);
  return started;
}

Plan Run::choose_plan() {
  const Hardware hardware = team_.hardware();
  device_budget_ = device_budget(hardware, config_.memory);
  // Another layout would round differently.
  std::optional<Plan> plan;
  if (newest_ && newest_->record.placement == placement())
    plan = repeat_plan(newest_->record.layout, workload_, config_.memory, hardware);
  if (!plan) plan = make_plan(workload_, config_.memory, hardware);
  log::info("{}", describe_plan(*plan, workload_, config_.memory, hardware));
  if (!plan->fits) throw DoesNotFit("{}", explain_misfit(*plan, workload_, config_.memory, hardware));
  // Only now, so that no weights are fetched for a run that cannot fit.
  if (!job_.untie_own_head(newest_ ? newest_->folder : fs::path())) return *plan;
  log::info("The model's files hold a head that differs from its embedding, so the plan is made again with both");
  return choose_plan();
}

void Run::warn_of_untrained_tokens() {
  std::vector<TokenId> used;
  for (const auto& entry : corpus_.special_tokens()) used.push_back(entry.first);
  std::vector<std::string> names;
  for (const TokenId id : initial_.untrained_among(used)) names.push_back(corpus_.special_tokens().at(id));
  if (names.empty()) return;
  log::warning(
      "the data uses {}, which this model never learned, and LoRA leaves embeddings frozen, so it cannot learn "
      "them now; start from the model's instruct version, use a data.chat_template without them, or remove lora",
      fmt::join(names, ", "));
}

void Run::prepare_output() {
  const CheckpointRecord* resumed = resumed_ ? &resumed_->record() : nullptr;
  if (!team_.leads()) {
    checkpointer_.emplace(job_, team_, std::nullopt, 0, started_, resumed);
    return;
  }
  result_ = result_contents(job_, corpus_, initial_, workload_.precision);
  const DiskNeeds needs = DiskNeeds::of(job_, result_->bytes(), result_->small_file_bytes(), corpus_.total_steps());
  // New checkpoints take the place of old ones.
  const int64_t room =
      free_disk_bytes(config_.output) + (needs.keep > 0 ? CheckpointFolder(config_.output).replaceable_bytes() : 0);
  if (needs.total() > room) throw DoesNotFit("{}", needs.explain(config_, room));
  checkpointer_.emplace(job_, team_, checkpoint_contents(job_, corpus_), needs.checkpoint_bytes, started_, resumed);

  if (!output_) output_.emplace(config_);
  if (resumed_) return;
  if (fs::exists(config_.output / kSummaryFile) || !CheckpointFolder(config_.output).steps().empty()) {
    throw InputError("{}: another run has just written here; run the command again", config_.output.string());
  }
  if (fs::exists(config_.output / kMetricsFile)) {
    log::warning("{} holds an unfinished run and no checkpoint, so it starts again from step 1",
                 config_.output.string());
  }
}

void Run::execute() {
  team_.start_watching();
  agree_on_checkpoint();
  load_weights();
  try {
    start_or_resume();
    train();
    finish();
  } catch (const Diverged& error) {
    checkpointer_->disown(loop_->state().step);
    fail(error, /*on_every_rank=*/true);
  } catch (const std::exception&) {
    const Error error = current_error();
    if (is_stop(error)) throw;
    fail(error, /*on_every_rank=*/false);
  }
}

void Run::agree_on_checkpoint() {
  const int64_t step = checkpointer_->newest_step();
  if (team_.all_min(step) != team_.all_max(step)) {
    throw InputError("{}: the ranks see different checkpoints; put the output on a disk that every host shares",
                     config_.output.string());
  }
}

void Run::load_weights() {
  trainer_.emplace(config_.profile ? profiler_ : team_.device(), team_.communicator(), workload_, plan_.layout,
                   plan_.arenas);
  const int64_t groups = std::ssize(job_.model.groups);
  for (GroupId group = 0; group < groups; ++group) {
    log::progress(fmt::format("loading weights {}%", int64_t{100} * group / groups));
    StateSource state;
    if (resumed_)
      state = [&](Field field, int64_t first, Tensor out) { resumed_->optimizer().read(group, field, first, out); };
    trainer_->load(group, resumed_ ? resumed_->weights() : initial_, state);
    team_.heartbeat();
  }
  team_.device().synchronize();
  loop_.emplace(config_, corpus_, team_, *trainer_, workload_, plan_.layout,
                [this] { return checkpointer_->request(); });
}

void Run::start_or_resume() {
  for (const std::string& prompt : config_.training.sample_prompts) record_.samples.push_back({prompt});
  if (!resumed_) {
    record_.initial_eval_loss = loop_->evaluate();
    const std::vector<std::string> texts = samples_.write(*trainer_, team_);
    for (size_t i = 0; i < texts.size(); ++i) record_.samples[i].before = texts[i];
    log::info(
        "Training for {}{}", format_count(record_.total_steps, "step"),
        record_.initial_eval_loss ? fmt::format(", from a held-out loss of {:.4f}", *record_.initial_eval_loss) : "");
    return;
  }
  const CheckpointRecord& then = resumed_->record();
  log::info("Resuming from {}, after step {} of {}", resumed_->folder().string(), then.loop.step, record_.total_steps);
  if (then.total_steps != record_.total_steps) {
    log::info("The run was {} long, so the learning rate now follows the {} schedule",
              format_count(then.total_steps, "step"), then.total_steps < record_.total_steps ? "longer" : "shorter");
  }
  if (then.placement.precision != workload_.precision) {
    log::info("The precision was {} and is now {}", name_of(then.placement.precision), name_of(workload_.precision));
  }
  loop_->restore(then.loop, then.placement.precision);
  record_.initial_eval_loss = then.initial_eval_loss;
  record_.steps = resumed_->steps();
  for (Sample& sample : record_.samples) {
    for (const Sample& old : then.samples) {
      if (old.prompt == sample.prompt) sample.before = old.before;
    }
  }
  // Its files stay on the disk for as long as they are open.
  resumed_.reset();
  // A stop may have cut the evaluation short.
  if (!record_.steps.back().eval_loss) record_.steps.back().eval_loss = loop_->evaluate_if_due();
}

void Run::train() {
  for (const StepMetrics& metrics : record_.steps) {
    tokens_ += metrics.tokens;
    seconds_ += metrics.seconds;
  }
  // Until now there was nothing to save.
  defer_stop_signals(config_.saving.grace_seconds);
  note_save_signals();
  if (output_) {
    output_->clear_leftovers();
    output_->reopen(record_.total_steps);
    CheckpointFolder(config_.output).set_aside_after(checkpointer_->newest_step());
    logs_.emplace(config_.output, record_);
  }
  while (loop_->state().step < record_.total_steps) {
    profiler_.take();
    const std::optional<StepMetrics> metrics = loop_->run_step();
    if (metrics) {
      add_profile(profile_, profiler_.take());
      profiled_seconds_ += metrics->seconds;
      if (metrics->tokens > 0) checkpointer_->prune();
      tokens_ += metrics->tokens;
      seconds_ += metrics->seconds;
      StepMetrics evaluated = *metrics;
      evaluated.eval_loss = loop_->evaluate_if_due();
      record_.steps.push_back(evaluated);
      if (logs_) logs_->add_step(record_);
      log_step();
    }
    save_or_stop(metrics && checkpointer_->is_due(metrics->step, record_.total_steps));
  }
}

void Run::log_step() const {
  const StepMetrics& last = record_.steps.back();
  const int64_t steps = record_.total_steps;
  const double left = seconds_ / static_cast<double>(last.step) * static_cast<double>(steps - last.step);
  const std::string line =
      fmt::format("step {}/{}  loss {:.4f}  {} tokens/s  {} left", last.step, steps, last.loss,
                  format_count(std::llround(static_cast<double>(tokens_) / seconds_)), format_duration(left));
  if (last.eval_loss || last.step == steps) {
    log::info("{}{}", line, last.eval_loss ? fmt::format("  held-out loss {:.4f}", *last.eval_loss) : "");
  } else {
    log::progress(line);
  }
}

void Run::save_or_stop(bool due) {
  StopRequest request = loop_->take_request();
  if (request != StopRequest::stop && (due || request != StopRequest::none)) {
    checkpointer_->save(*trainer_,
                        {.loop = loop_->state(),
                         .total_steps = record_.total_steps,
                         .started = started_,
                         .placement = placement(),
                         .layout = plan_.layout,
                         .initial_eval_loss = record_.initial_eval_loss,
                         .samples = record_.samples,
                         .identity = {config_.resolved, inputs_}},
                        record_.steps);
    // A signal may have come meanwhile.
    if (team_.all_max(stop_signal()) != 0) request = StopRequest::stop;
  }
  if (request < StopRequest::save_and_stop) return;
  checkpointer_->prune();
  record_.state = RunState::stopped;
  if (logs_) logs_->refresh(record_);
  const int64_t saved = checkpointer_->newest_step();
  const std::string outlook =
      saved == loop_->state().step
          ? "Nothing is lost, and the same command goes on from there"
          : fmt::format("There was no time or no room to save, so the same command goes on from step {}", saved + 1);
  // This also keeps any rank from ending the run before the leader has written everything.
  const int signal = narrow<int>(team_.all_max(stop_signal()));
  throw stopped_by(signal, fmt::format("Stopped by a signal after step {}. {}", loop_->state().step, outlook));
}

void Run::finish() {
  const std::vector<std::string> texts = samples_.write(*trainer_, team_);
  for (size_t i = 0; i < texts.size(); ++i) record_.samples[i].after = texts[i];
  checkpointer_->prune();
  const FinishedRun finished{record_.total_steps, started_, {config_.resolved, inputs_}, export_model()};
  const DeviceInfo& device = team_.device().info();
  const int64_t peak_bytes =
      team_.all_max(trainer_->device_peak().total() + fixed_bytes(device, team_.communicator().size()));
  team_.stop_watching();
  if (!output_) return;
  record_.state = RunState::finished;
  logs_->refresh(record_);
  Json summary = summary_json({job_, corpus_, plan_, device, placement()}, record_, finished, peak_bytes);
  if (!profile_.operations.empty()) {
    summary["profile"] = profile_json(profile_, profiled_seconds_);
    log::info("{}", describe_profile(profile_, profiled_seconds_));
  }
  output_->write_summary(summary);
  log::info("Done: {} in {}. The result is in {}", format_count(record_.total_steps, "step"), format_duration(seconds_),
            config_.result_folder().string());
}

Checksums Run::export_model() {
  team_.device().synchronize();
  std::optional<ModelExport> model;
  if (result_) {
    output_->clear_leftovers();
    model.emplace(config_.result_folder(), job_.model, *result_);
  }
  for (GroupId group = 0; group < std::ssize(job_.model.groups); ++group) {
    trainer_->save(group, Field::master, [&](int64_t first, Tensor values) { model->write(group, first, values); });
    team_.heartbeat();
  }
  if (!model) return {};
  Checksums files = model->end_files();
  output_->install_result(model->draft(), weights_file_of(job_.model));
  return files;
}

void Run::fail(const Error& error, bool on_every_rank) {
  const std::optional<fs::path> kept = checkpointer_->newest();
  record_.state = RunState::failed;
  record_.failure = error.what() + (kept ? ". The last good state is in " + kept->string() : "");
  if (logs_) logs_->refresh(record_);
  if (on_every_rank) team_.barrier();
  throw Error(error.exit_status(), record_.failure);
}

}  // namespace finetune
