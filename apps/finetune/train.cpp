// Training runs in one of three ways: in this process, in a worker for each GPU, or as one of MPI's ranks.
#include <nlohmann/json.hpp>

#include "commands.hpp"
#include "core/log.hpp"
#include "core/pipes.hpp"
#include "core/stop_signal.hpp"
#include "run/resume.hpp"
#include "run/run.hpp"

namespace finetune {
namespace {

// Other ranks would only repeat the leader's messages.
void quieten_unless_leading(int rank) {
  if (rank != 0) log::set_least_level(log::Level::error);
}

// The team outlives the handler, because closing its communicator could wait for ever.
void run_beside_others(const RunConfig& config, Team& team) {
  try {
    run_training(config, team, OnFailure::abandon);
  } catch (const std::exception&) {
    abandon_run(current_error());
  }
}

bool report_if_finished(const RunConfig& config) {
  if (!is_finished(config)) return false;
  log::info("This run is already finished. Its result is in {}", config.result_folder().string());
  return true;
}

std::string job_for_workers(const RunConfig& config) {
  keep_piped_inputs(config);
  return dump_json({{"config", config.resolved}, {"file", config.file}, {"pipes", kept_pipes()}});
}

RunConfig config_of_job(const std::string& text) {
  const Json job = parse_json(text, "the job");
  adopt_kept_pipes(job["pipes"].get<KeptPipes>());
  return load_config(job["config"].get<std::string>(), job["file"].get<std::string>(), {});
}

void train_under_mpi(const ConfigOptions& options, MpiWorld& world) {
  quieten_unless_leading(world.rank());
  try {
    bool cleared = options.overwrite && world.rank() == 0;
    if (cleared) clear_earlier_run(options.path, options.overrides);
    // The others must not read the earlier run's settings.
    if (options.overwrite) world.broadcast(&cleared, sizeof cleared);
    const RunConfig config = read_config(options.path, options.overrides);
    // Only the leader's host need have the output folder.
    bool finished = world.rank() == 0 && report_if_finished(config);
    world.broadcast(&finished, sizeof finished);
    if (!finished) {
      Team team(world, config.devices, config.deadlines);
      run_beside_others(config, team);
    }
    world.finalize();
  } catch (const std::exception&) {
    abandon_run(current_error());
  }
}

}  // namespace

int train_command(const ConfigOptions& options) {
  outlive_the_terminal();
  if (MpiWorld* world = mpi_world()) {
    train_under_mpi(options, *world);
    return 0;
  }
  if (options.overwrite) clear_earlier_run(options.path, options.overrides);
  const RunConfig config = read_config(options.path, options.overrides);
  if (report_if_finished(config)) return 0;
  const std::vector<ChosenDevice> devices = choose_devices(config.devices);
  if (devices.size() > 1) {
    const std::string job = job_for_workers(config);
    defer_stop_signals(config.saving.grace_seconds);
    run_workers(devices, job);
  } else {
    Team team(devices.front());
    run_training(config, team, OnFailure::unwind);
  }
  return 0;
}

int worker_command() {
  const auto [assignment, job] = receive_assignment();
  quieten_unless_leading(assignment.rank);
  try {
    const auto config = job.empty() ? std::nullopt : std::optional(config_of_job(job));
    Team team(assignment, config ? config->deadlines : Deadlines());
    if (config) run_beside_others(*config, team);
  } catch (const std::exception&) {
    abandon_run(current_error());
  }
  return 0;
}

}  // namespace finetune
