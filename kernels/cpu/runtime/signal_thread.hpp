// oneDNN's AVX GEMMs point the stack register into the heap (its issue 4845, in releases up to 3.11.1). A signal
// handler that interrupts one overwrites live data, so no thread that computes may take a signal.
#pragma once

namespace finetune::cpu {

// Leaves signals from outside to a thread that does nothing else. It holds for the calling thread and all it starts.
// An alternate signal stack would not do: OpenMP starts threads at any time, and they inherit none.
void divert_signals_to_idle_thread();

}  // namespace finetune::cpu
