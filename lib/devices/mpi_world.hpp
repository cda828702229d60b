// The ranks that mpirun or srun started. Its collectives work on host memory, and are done when they return.
#pragma once

#include "backend/communicator.hpp"

namespace finetune {

class MpiWorld : public Communicator {
 public:
  // Among the ranks on this host.
  virtual int local_rank() const = 0;
  virtual int local_size() const = 0;

  // Copies rank 0's bytes to the others.
  virtual void broadcast(void* data, int bytes) = 0;
  // Every rank calls this after a success. A rank that exits without it makes the launcher end the others.
  virtual void finalize() = 0;
};

// Starts MPI on the first call if a launcher started several ranks. Otherwise null. A world smaller than the launcher's
// is an InputError.
MpiWorld* mpi_world();

}  // namespace finetune
