// The self-check before step 1. A card, its driver and its cuBLAS may be ones that this program has never met, so a
// miniature of the run takes one step on the device and on the CPU, and every operation's results are compared.
#pragma once

#include "backend/backend.hpp"
#include "train/layout.hpp"

namespace finetune {

// Turns off any fast path of `device` that gives a wrong result, and throws a RunError if a plain one does.
// FINETUNE_SELF_CHECK=0 in the environment skips it.
// It works in `spare`, so that a run allocates nothing but what it planned.
void check_device(Backend& device, Tensor spare, const Workload& workload, float dropout);

}  // namespace finetune
