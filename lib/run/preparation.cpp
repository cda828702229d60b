#include "run/preparation.hpp"

#include <fmt/ranges.h>

#include <ctime>
#include <nlohmann/json.hpp>

#include "chat/chat_template.hpp"
#include "core/host.hpp"
#include "core/log.hpp"
#include "model/weights/adapter_config.hpp"
#include "plan/plan_report.hpp"
#include "plan/remedy.hpp"
#include "run/output/disk_needs.hpp"
#include "run/output/saved_contents.hpp"
#include "run/saving.hpp"

namespace finetune {
namespace {

// Some base models never saw the tokens of their chat template, and LoRA alone could not teach them. Returns whether
// `job` has changed. A run that has a checkpoint keeps the tokens that it began with.
bool train_unlearned_tokens(Job& job, const Corpus& corpus, const std::optional<StoredCheckpoint>& checkpoint) {
  if (!job.config.lora) return false;
  std::vector<TokenId> tokens = job.lora.tokens;
  if (checkpoint) {
    // A checkpoint that is damaged is reported when it is opened.
    const fs::path config = checkpoint->folder / "adapter_config.json";
    if (fs::is_regular_file(config) && Json::accept(read_file(config)))
      tokens = read_trained_tokens(ModelConfig(config));
  } else {
    std::vector<TokenId> used;
    for (const auto& [id, spelling] : corpus.special_tokens()) {
      if (std::ranges::count(tokens, id) == 0) used.push_back(id);
    }
    std::vector<std::string> names;
    for (const TokenId id : used.empty() ? used : job.initial_weights().untrained_among(used)) {
      tokens.push_back(id);
      names.push_back(corpus.special_tokens().at(id));
    }
    if (names.empty()) return false;
    if (const auto obstacle = job.obstacle_to_training_tokens()) {
      log::warning("the data uses {}, which this model never learned and cannot now: {}", fmt::join(names, ", "),
                   *obstacle);
      return false;
    }
    log::info(
        "The data uses {}, which this model never learned. The adapter gets rows for them, and the plan is made again",
        fmt::join(names, ", "));
  }
  if (tokens == job.lora.tokens) return false;
  job.train_tokens(std::move(tokens));
  return true;
}

}  // namespace

History find_history(const RunConfig& config, Team& team) {
  History history;
  // A folder that exists is locked before anything in it is read. A new one waits until the inputs have been checked.
  if (team.leads() && fs::exists(config.output)) history.folder.emplace(config);
  history.newest = peek_newest_checkpoint(config.output);
  if (history.newest) check_settings(*history.newest, config);
  // Some chat templates print the date, and the rows must be the same on every rank and after every restart.
  team.start_watching();
  history.started = team.all_min(history.newest ? history.newest->record.started : std::time(nullptr));
  team.stop_watching();
  set_template_time(history.started);
  return history;
}

Workload choose_workload(const Job& job, const History& history, const DeviceInfo& device) {
  Workload workload = job.workload_on(device);
  if (job.config.precision || device.kind != DeviceKind::cpu || !history.newest) return workload;
  const Placement& then = history.newest->record.placement;
  if (then.device == DeviceKind::cpu && then.precision != DType::f16) workload.precision = then.precision;
  return workload;
}

RunPlan plan_run(Job& job, const Corpus& corpus, const Workload& workload, const History& history, Team& team) {
  const MemoryConfig& memory = job.config.memory;
  const std::optional<StoredCheckpoint>& newest = history.newest;
  const Placement placement{team.device().info().kind, team.communicator().size(), workload.precision};
  const Hardware hardware = team.hardware();
  // Another layout would round differently.
  std::optional<Plan> plan;
  if (newest && newest->record.placement == placement)
    plan = repeat_plan(newest->record.layout, workload, memory, hardware);
  if (!plan) plan = make_plan(workload, memory, hardware);
  log::info("{}", describe_plan(*plan, workload, memory, hardware));
  if (!plan->fits) throw DoesNotFit("{}", explain_misfit(*plan, workload, memory, hardware));
  if (job.untie_own_head(newest ? newest->folder : fs::path())) {
    log::info("The model's files hold a head that differs from its embedding, so the plan is made again with both");
  } else if (!train_unlearned_tokens(job, corpus, newest)) {
    return {placement, *plan, device_budget(hardware, memory)};
  }
  return plan_run(job, corpus, workload, history, team);
}

Origin open_origin(Job& job, Corpus& corpus) {
  InitialWeights initial = job.initial_weights();
  Inputs inputs = describe_inputs(job, corpus, initial);
  std::unique_ptr<CheckpointReader> resumed = open_newest_checkpoint(job, inputs, corpus);
  return {std::move(initial), std::move(inputs), std::move(resumed)};
}

Output reserve_output(History history, Job& job, const Corpus& corpus, const Origin& origin, DType precision,
                      Team& team) {
  const RunConfig& config = job.config;
  const CheckpointRecord* resumed = origin.resumed ? &origin.resumed->record() : nullptr;
  if (!writes_files(team)) return {.checkpointer = {job, team, std::nullopt, 0, history.started, resumed}};

  FolderContents result = result_contents(job, corpus, origin.initial, precision);
  FolderContents saved = checkpoint_contents(job, corpus, origin.initial, precision);
  if (!team.leads())
    return {std::nullopt, std::move(result), {job, team, std::move(saved), 0, history.started, resumed}};

  const DiskNeeds needs = DiskNeeds::of(job, precision, result.bytes(), result.untrained_bytes(), corpus.total_steps());
  const CheckpointFolder checkpoints(config.output);
  // New checkpoints take the place of old ones.
  const int64_t room = free_disk_bytes(config.output) + (needs.keep > 0 ? checkpoints.replaceable_bytes() : 0);
  if (needs.total() > room) throw DoesNotFit("{}", needs.explain(config, room));

  if (!history.folder) history.folder.emplace(config);
  if (resumed == nullptr && (fs::exists(config.output / kSummaryFile) || !checkpoints.steps().empty())) {
    throw InputError("{}: another run has just written here; run the command again", config.output.string());
  }
  if (resumed == nullptr && fs::exists(config.output / kMetricsFile)) {
    log::warning("{} holds an unfinished run and no checkpoint, so it starts again from step 1",
                 config.output.string());
  }
  return {std::move(history.folder),
          std::move(result),
          {job, team, std::move(saved), needs.checkpoint_bytes, history.started, resumed}};
}

}  // namespace finetune
