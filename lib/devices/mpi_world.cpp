#include "devices/mpi_world.hpp"

#include "backend/module.hpp"
#include "devices/launcher.hpp"

namespace finetune {
namespace {

MpiWorld* load_mpi(const Launcher& launcher) {
  const Module module{.file = "libfinetune-mpi.so",
                      .entry = "finetune_mpi_world",
                      .title = "MPI support",
                      .how_to_build = "install MPI (libopenmpi-dev) and run scripts/build.sh again",
                      .how_to_load = "install the MPI library that the program was built with",
                      .share_symbols = true};
  try {
    return static_cast<MpiWorld*>(load_module(module));
  } catch (const InputError& error) {
    throw InputError("{} started {} tasks, but {}. Or start one task, which uses every GPU of its host", launcher.name,
                     launcher.tasks, error.what());
  }
}

MpiWorld* start_mpi() {
  const std::optional<Launcher> launcher = find_launcher();
  if (!launcher) return nullptr;
  if (!launcher->serves_mpi) throw launcher->refusal("gave MPI no way to join them");
  MpiWorld* world = load_mpi(*launcher);
  if (world->size() >= launcher->tasks) return world;
  world->finalize();
  throw launcher->refusal(fmt::format("MPI joined only {} of them", world->size()));
}

}  // namespace

MpiWorld* mpi_world() {
  static MpiWorld* const world = start_mpi();
  return world;
}

}  // namespace finetune
