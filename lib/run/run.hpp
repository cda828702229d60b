// A whole run as one rank sees it: check, plan, load, train, save. Only the leading rank writes.
#pragma once

#include "run/config/config.hpp"

namespace finetune {

enum class OnFailure {
  unwind,
  // Ends the process while the trainer still stands. Taking that down waits for the device, which may be waiting for
  // other ranks.
  abandon
};

// A stop by a signal is thrown too, as an Error with that exit status.
void run_training(const RunConfig& config, Team& team, OnFailure on_failure);

}  // namespace finetune
