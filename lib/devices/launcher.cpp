#include "devices/launcher.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <cstdlib>

namespace finetune {
namespace {

constexpr std::string_view kUseOwnMpirun = "use the mpirun of the MPI library that the program was built with";
constexpr std::string_view kGiveSrunPmi =
    "give srun --mpi=pmix (or --mpi=pmi2 for MPICH; `srun --mpi=list` shows the choices), or use mpirun";

// These come first, because they start their own helpers through a scheduler, whose variables then count the hosts.
constexpr std::array<Launcher, 4> kMpiLaunchers{
    {{"mpirun", "OMPI_COMM_WORLD_SIZE", kUseOwnMpirun},
     {"mpirun", "MV2_COMM_WORLD_SIZE", kUseOwnMpirun},
     {"jsrun", "JSM_NAMESPACE_SIZE", kUseOwnMpirun},
     {"the launcher", "PMI_SIZE",
      "use the mpirun of the MPI library that the program was built with, or for Open MPI srun --mpi=pmix"}}};
// SLURM_NTASKS would not do: a batch script has it with no srun.
constexpr Launcher kSrun{"srun", "SLURM_STEP_NUM_TASKS", kGiveSrunPmi};
constexpr Launcher kFlux{"flux", "FLUX_JOB_SIZE", kUseOwnMpirun};
constexpr Launcher kTorchrun{"torchrun or its like", "WORLD_SIZE",
                             "start the program by itself, which uses every GPU of a host, or with mpirun", 0, false};

// Slurm numbers its own steps, such as the shell of salloc, from here.
constexpr long long kFirstReservedStep = 0xfffffff0;

bool has_variable(const char* name) { return std::getenv(name) != nullptr; }

long long number_in(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? 0 : std::strtoll(value, nullptr, 10);
}

Launcher counted(Launcher launcher) {
  launcher.tasks = static_cast<int>(std::clamp<long long>(number_in(launcher.variable), 0, INT_MAX));
  return launcher;
}

bool has_terminal() {
  const int terminal = ::open("/dev/tty", O_RDONLY | O_CLOEXEC);
  if (terminal >= 0) ::close(terminal);
  return terminal >= 0;
}

// Of the tasks of `srun --pty bash` only the first has a terminal, so what is typed there runs once.
bool is_typed_in_slurm_shell() {
  if (number_in("SLURM_STEP_ID") >= kFirstReservedStep) return true;
  return has_variable("SLURM_PTY_PORT") && number_in("SLURM_TASK_PID") != ::getpid() && has_terminal();
}

Launcher launcher_of_mpi_jobs() {
  for (const Launcher& launcher : kMpiLaunchers) {
    if (has_variable(launcher.variable)) return counted(launcher);
  }
  if (has_variable("FLUX_TASK_RANK")) return counted(kFlux);
  if (is_typed_in_slurm_shell()) return kSrun;
  // Open MPI would end the process with advice on rebuilding it, so srun's missing service is noticed beforehand.
  Launcher srun = counted(kSrun);
  const auto services = {"PMIX_RANK", "PMI_RANK", "PMI_FD", "PMI_CONTROL_PORT", "I_MPI_PMI_LIBRARY"};
  srun.serves_mpi = std::any_of(services.begin(), services.end(), has_variable);
  return srun;
}

}  // namespace

InputError Launcher::refusal(std::string_view cause) const {
  return InputError("{} started {} tasks, but {}, so each would train alone; {}. If this is the only task, unset {}",
                    name, tasks, cause, remedy, variable);
}

std::optional<Launcher> find_launcher() {
  Launcher launcher = launcher_of_mpi_jobs();
  // Job scripts export WORLD_SIZE for later use, but only a launcher sets RANK.
  if (launcher.tasks <= 1 && has_variable("RANK")) launcher = counted(kTorchrun);
  return launcher.tasks > 1 ? std::optional(launcher) : std::nullopt;
}

bool is_in_slurm_job() {
  return has_variable("SLURM_JOB_ID") || has_variable("SLURM_STEP_GPUS") || has_variable(kSrun.variable);
}

}  // namespace finetune
