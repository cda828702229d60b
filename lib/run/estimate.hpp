// What `finetune plan` says of a run's time.
#pragma once

#include "plan/duration.hpp"
#include "run/inputs/corpus.hpp"

namespace finetune {

struct RunEstimate {
  std::optional<int64_t> steps;
  Duration duration;
  double transfer_share = 0;  // of a step: the copies and collectives that computing does not hide
  std::string basis;          // the rates and the rows that it assumes, in words
};

// `corpus` is null if the data was not read. On the CPU this measures the processor.
RunEstimate estimate_run(const RunConfig& config, Corpus* corpus, const Workload& workload, const Layout& layout,
                         const Hardware& hardware);

std::string describe_estimate(const RunEstimate& estimate);

}  // namespace finetune
