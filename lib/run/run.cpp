#include "run/run.hpp"

#include <nlohmann/json.hpp>

#include "core/log.hpp"
#include "core/stop_signal.hpp"
#include "core/wording.hpp"
#include "report/best_step.hpp"
#include "run/objectives/rewards.hpp"
#include "run/output/model_card.hpp"
#include "run/output/profile_report.hpp"
#include "run/output/progress.hpp"
#include "run/preparation.hpp"
#include "run/samples.hpp"
#include "run/saving.hpp"
#include "run/self_check.hpp"

namespace finetune {
namespace {

// What the phases after planning work with.
struct Training {
  const RunFacts& facts;
  Team& team;
  Trainer& trainer;
  TrainingLoop& loop;
  StopAgreement& stopping;
  Output& output;
};

// Of this process's steps.
struct TimedProfile {
  Profile profile;
  double seconds = 0;
};

void check_has_held_out_loss(const RunConfig& config, const Corpus& corpus) {
  const TrainingConfig& training = config.training;
  if ((!training.keeps_best && training.patience == 0) || (corpus.held_out().targets() > 0 && training.eval_every > 0))
    return;
  throw InputError("{}: {} needs a held-out {}; set data.eval or data.eval_fraction, and training.eval_every above 0",
                   config.file.string(), training.keeps_best ? R"(training.result "best")" : "training.patience",
                   config.grpo ? "reward" : "loss");
}

void agree_on_checkpoint(int64_t step, const RunConfig& config, Team& team) {
  if (team.all_min(step) == team.all_max(step)) return;
  throw InputError("{}: the ranks see different checkpoints; put the output on a disk that every host shares",
                   config.output.string());
}

void load_group(const Training& training, GroupId group, InitialWeights& weights, const CheckpointReader* checkpoint) {
  StateSource state;
  if (checkpoint != nullptr)
    state = [&](Field field, int64_t first, Tensor out) { checkpoint->optimizer().read(group, field, first, out); };
  training.trainer.load(group, weights, state);
  training.team.heartbeat();
}

void load_trainer(const Training& training, Objective& objective, Origin& origin) {
  const auto load_all = [&](InitialWeights& weights, const CheckpointReader* checkpoint) {
    const int64_t groups = std::ssize(training.facts.job.model.groups);
    training.team.device().synchronize();
    for (GroupId group = 0; group < groups; ++group) {
      log::progress(fmt::format("loading weights {}%", int64_t{100} * group / groups));
      load_group(training, group, weights, checkpoint);
      training.trainer.load_reference(group, origin.initial);
    }
    training.team.device().synchronize();
  };
  bool has_initial = false;
  const auto load_initial = [&] {
    if (!std::exchange(has_initial, true)) load_all(origin.initial, nullptr);
  };
  objective.prepare(load_initial);
  origin.resumed ? load_all(origin.resumed->weights(), origin.resumed.get()) : load_initial();
}

void go_back_to_best(const Training& training, const RunRecord& record) {
  const std::optional<BestStep> best = best_step(record.steps);
  if (!record.keeps_best || !best || best->step == record.steps.back().step) return;
  const Job& job = training.facts.job;
  // Only trained weights are read, so an adapter's base is not needed.
  CheckpointReader checkpoint(CheckpointFolder(job.config.output).path_of(best->step), job.model,
                              job.config.optimizer.rule.kind, /*base=*/nullptr, job.config.seed);
  training.team.device().synchronize();
  for (GroupId group = 0; group < std::ssize(job.model.groups); ++group) {
    if (job.model.groups[group].trained) load_group(training, group, checkpoint.weights(), &checkpoint);
  }
  training.team.device().synchronize();
}

// Adds what the untrained model does.
RunRecord start(RunRecord record, const Training& training, SampleWriter& samples) {
  record.initial = training.loop.evaluate();
  const std::vector<std::string> texts = samples.write(training.trainer, training.team);
  for (size_t i = 0; i < texts.size(); ++i) record.samples[i].before = texts[i];
  const std::optional<HeldOutScore> score = held_out_score(record.initial);
  log::info("Training for {}{}", format_count(record.total_steps, "step"),
            score ? fmt::format(", from a held-out {} of {:.4f}", score->name(), score->value) : "");
  return record;
}

// Adds what the checkpoint recorded, and closes it, since its files stay on the disk for as long as they are open.
RunRecord resume(RunRecord record, const Training& training, std::unique_ptr<CheckpointReader> checkpoint) {
  const CheckpointRecord& then = checkpoint->record();
  log::info("Resuming from {}, after step {} of {}", checkpoint->folder().string(), then.loop.step, record.total_steps);
  if (then.total_steps != record.total_steps) {
    log::info("The run was {} long, so the learning rate now follows the {} schedule",
              format_count(then.total_steps, "step"), then.total_steps < record.total_steps ? "longer" : "shorter");
  }
  if (const DType precision = training.facts.placement.precision; then.placement.precision != precision) {
    log::info("The precision was {} and is now {}", name_of(then.placement.precision), name_of(precision));
  }
  training.loop.restore(then.loop, then.placement.precision);
  record.initial = then.initial;
  record.recent_answers = then.recent_answers;
  record.steps = checkpoint->steps();
  for (Sample& sample : record.samples) {
    for (const Sample& old : then.samples) {
      if (old.prompt == sample.prompt) sample.before = old.before;
    }
  }
  checkpoint.reset();
  // A stop may have cut the evaluation short.
  if (!record.steps.back().is_evaluated()) record.steps.back().add(training.loop.evaluate_if_due());
  return record;
}

// From here on there is something to save, and the output folder changes.
Progress open_output(RunRecord record, const Training& training) {
  const RunConfig& config = training.facts.job.config;
  const auto& [folder, result, checkpointer] = training.output;
  defer_stop_signals(config.saving.grace_seconds);
  note_save_signals();
  if (!folder) return {std::move(record), std::nullopt};
  folder->clear_leftovers();
  folder->reopen(record.total_steps);
  CheckpointFolder(config.output).set_aside_after(checkpointer.newest_step());
  return {std::move(record), config.output};
}

CheckpointRecord checkpoint_record(const Training& training, const RunRecord& record) {
  const RunFacts& facts = training.facts;
  return {.loop = training.loop.state(),
          .total_steps = record.total_steps,
          .started = facts.started,
          .placement = facts.placement,
          .layout = facts.plan.layout,
          .initial = record.initial,
          .samples = record.samples,
          .identity = facts.identity,
          .recent_answers = record.recent_answers};
}

void save_or_stop(const Training& training, Progress& progress, bool due) {
  Checkpointer& checkpointer = training.output.checkpointer;
  StopRequest request = training.stopping.take_request();
  if (request != StopRequest::stop && (due || request != StopRequest::none)) {
    checkpointer.save(training.trainer, checkpoint_record(training, progress.record()), progress.record().steps);
    // A signal may have come meanwhile.
    if (training.team.all_max(stop_signal()) != 0) request = StopRequest::stop;
  }
  if (request < StopRequest::save_and_stop) return;
  checkpointer.prune();
  progress.end(RunState::stopped);
  const int64_t step = training.loop.state().step;
  const int64_t saved = checkpointer.newest_step();
  const std::string outlook =
      saved == step
          ? "Nothing is lost, and the same command goes on from there"
          : fmt::format("There was no time or no room to save, so the same command goes on from step {}", saved + 1);
  // This also keeps any rank from ending the run before the leader has written everything.
  const int signal = narrow<int>(training.team.all_max(stop_signal()));
  throw stopped_by(signal, fmt::format("Stopped by a signal after step {}. {}", step, outlook));
}

void evaluate_and_record(const Training& training, Progress& progress, StepMetrics& metrics) {
  try {
    metrics.add(training.loop.evaluate_if_due());
  } catch (const RewardFailed&) {
    progress.add_step(metrics);
    throw;
  }
  progress.add_step(metrics);
}

TimedProfile take_steps(const Training& training, Progress& progress, Profiler& profiler) {
  Checkpointer& checkpointer = training.output.checkpointer;
  const int64_t total_steps = progress.record().total_steps;
  const int64_t patience = training.facts.job.config.training.patience;
  const bool keeps_best = progress.record().keeps_best;
  std::optional<BestStep> best = best_step(progress.record().steps);
  const auto is_out_of_patience = [&] { return patience > 0 && best && best->evaluations_since >= patience; };
  const auto is_new_best = [&] { return keeps_best && best && best->step == training.loop.state().step; };
  if (keeps_best && best) checkpointer.protect(best->step);
  TimedProfile timed;
  while (training.loop.state().step < total_steps && !is_out_of_patience()) {
    profiler.take();
    std::optional<StepMetrics> metrics = training.loop.run_step();
    if (metrics) {
      add_profile(timed.profile, profiler.take());
      timed.seconds += metrics->seconds;
      if (metrics->tokens > 0) checkpointer.prune();
      evaluate_and_record(training, progress, *metrics);
      if (metrics->is_evaluated()) best = best_step(progress.record().steps);
    }
    const int64_t last = is_out_of_patience() ? training.loop.state().step : total_steps;
    save_or_stop(training, progress, metrics && (checkpointer.is_due(metrics->step, last) || is_new_best()));
    if (is_new_best()) checkpointer.protect(best->step);
  }
  if (training.loop.state().step < total_steps) {
    log::info("The held-out {} has not improved in {}, so the run ends after step {}", best.value().score.name(),
              format_count(patience, "evaluation"), training.loop.state().step);
  }
  return timed;
}

// Returns the checksums of the files, on the leader.
Checksums save_result(const Training& training) {
  const Job& job = training.facts.job;
  const Output& output = training.output;
  Team& team = training.team;
  std::optional<ModelExport> model;
  if (output.folder) output.folder->clear_leftovers();
  if (output.result) model.emplace(job.config.result_folder(), job.model, *output.result, co_writers(team));
  const auto write = [&](GroupId group, Field, int64_t first, Tensor values) { model->write(group, first, values); };
  save_fields(training.trainer, team, std::array{Field::master}, {write, [&] { model->sync(); }}, [](int64_t) {});
  if (!model) return {};
  Checksums files = model->end_files();
  if (output.folder) output.folder->install_result(model->draft(), weights_file_of(job.model));
  return files;
}

std::string for_shell(const std::string& word) {
  if (word.find_first_of(" \t\n\"'`$&;|<>()*?[]{}\\!#~") == std::string::npos) return word;
  std::string quoted = "'";
  for (const char letter : word) quoted += letter == '\'' ? std::string(R"('\'')") : std::string(1, letter);
  return quoted + "'";
}

void finish(const Training& training, Progress& progress, const TimedProfile& timed) {
  const RunFacts& facts = training.facts;
  Team& team = training.team;
  training.output.checkpointer.prune();
  const Checksums files = save_result(training);
  const int64_t peak_bytes =
      team.all_max(training.trainer.device_peak().total() + fixed_bytes(facts.device, team.communicator().size()));
  team.stop_watching();
  if (!training.output.folder) return;
  write_model_card(facts, progress.record());
  progress.end(RunState::finished);
  Json summary = summary_json(facts, progress.record(), files, peak_bytes);
  if (!timed.profile.operations.empty()) {
    summary["profile"] = profile_json(timed.profile, timed.seconds);
    log::info("{}", describe_profile(timed.profile, timed.seconds));
  }
  training.output.folder->write_summary(summary);
  const RunRecord& record = progress.record();
  if (const std::string remark = remark_on_result(record); !remark.empty()) log::info("{}", remark);
  const RunConfig& config = facts.job.config;
  const std::string result = config.result_folder().string();
  log::info(
      "Done: {} in {}. The result is in {}, and the report in {}\nTry it: finetune generate {} {}{} --interactive",
      format_count(std::ssize(record.steps), "step"), format_duration(progress.seconds()), result,
      (config.output / kReportFile).string(), config.lora ? "--adapter" : "--model", for_shell(result),
      facts.corpus.has_chats() ? " --chat" : "");
}

// Records the failure, and says where the last good state is.
Error failure(const Error& error, const Checkpointer& checkpointer, std::optional<Progress>& progress) {
  const std::optional<fs::path> kept = checkpointer.newest();
  const std::string message = error.what() + (kept ? ". The last good state is in " + kept->string() : "");
  if (progress) progress->end(RunState::failed, message);
  return {error.exit_status(), message};
}

// Every rank is here, and none may end the run before the leader has written the report.
[[noreturn]] void fail_together(const Error& error, const Training& training, std::optional<Progress>& progress) {
  const Error reported = failure(error, training.output.checkpointer, progress);
  training.team.device().synchronize();
  training.team.barrier();
  throw Error(reported);
}

void train(RunRecord record, const Training& training, std::unique_ptr<CheckpointReader> resumed, SampleWriter& samples,
           Profiler& profiler) {
  Checkpointer& checkpointer = training.output.checkpointer;
  std::optional<Progress> progress;
  try {
    record =
        resumed ? resume(std::move(record), training, std::move(resumed)) : start(std::move(record), training, samples);
    progress.emplace(open_output(std::move(record), training));
    const TimedProfile profile = take_steps(training, *progress, profiler);
    go_back_to_best(training, progress->record());
    progress->add_final_samples(samples.write(training.trainer, training.team));
    finish(training, *progress, profile);
  } catch (const Diverged& error) {
    checkpointer.disown(training.loop.state().step);
    fail_together(error, training, progress);
  } catch (const RewardFailed& error) {
    if (progress)
      checkpointer.save(training.trainer, checkpoint_record(training, progress->record()), progress->record().steps);
    fail_together(error, training, progress);
  } catch (const std::exception&) {
    const Error error = current_error();
    if (is_stop(error)) throw;
    throw failure(error, checkpointer, progress);
  }
}

}  // namespace

void run_training(const RunConfig& config, Team& team, OnFailure on_failure) {
  History history = find_history(config, team);
  Job job(config);
  const Workload workload = choose_workload(job, history, team.hardware().device);
  Corpus corpus(job);
  check_has_held_out_loss(job.config, corpus);
  SampleWriter samples(job, corpus);
  const auto [placement, plan, device_budget] = plan_run(job, corpus, workload, history, team);
  Origin origin = open_origin(job, corpus);
  log::info("{}", corpus.summary());
  const RunFacts facts{job,
                       corpus,
                       workload,
                       plan,
                       team.device().info(),
                       placement,
                       history.started,
                       {job.config.resolved, origin.inputs}};
  Output output = reserve_output(std::move(history), job, corpus, origin, workload.precision, team);

  team.start_watching();
  agree_on_checkpoint(output.checkpointer.newest_step(), config, team);
  Profiler profiler(team.device());
  Trainer trainer(config.profile ? profiler : team.device(), team.communicator(), workload, plan.layout, plan.arenas());
  StopAgreement stopping(team, [&] { return output.checkpointer.request(); });
  const ObjectiveContext context{job, corpus, facts.identity.inputs, team, trainer, stopping, workload, plan.layout};
  try {
    const std::unique_ptr<Objective> objective = make_objective(context);
    TrainingLoop loop(context, *objective);
    const Training training{facts, team, trainer, loop, stopping, output};
    trainer.lend_memory([&](Tensor spare) {
      Workload used = workload;
      if (samples.prompts().empty()) used.sample_window = 0;
      if (config.grpo) used.sample_window = workload.sequence_length;
      check_device(team.device(), spare, used, static_cast<float>(job.config.training.dropout));
    });
    load_trainer(training, *objective, origin);
    train(new_record(facts, device_budget, samples.prompts()), training, std::move(origin.resumed), samples, profiler);
  } catch (const std::exception&) {
    if (on_failure == OnFailure::abandon) abandon_run(current_error());
    throw;
  }
}

}  // namespace finetune
