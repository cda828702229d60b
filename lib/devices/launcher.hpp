// The program that started this one as one of several tasks, as its environment shows it.
#pragma once

#include <optional>
#include <string_view>

#include "core/error.hpp"

namespace finetune {

struct Launcher {
  std::string_view name;
  const char* variable;     // holds the number of tasks
  std::string_view remedy;  // for tasks that cannot find each other
  int tasks = 0;
  bool serves_mpi = true;  // false when it has given MPI no way to find the other tasks

  // Without this refusal each task would train alone, into the same folder.
  InputError refusal(std::string_view cause) const;
};

// Nothing for a single task, and for a script or a shell that merely holds an allocation of several.
std::optional<Launcher> find_launcher();

bool is_in_slurm_job();

}  // namespace finetune
