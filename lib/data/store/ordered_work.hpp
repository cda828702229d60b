// Does jobs on several threads as if on one: their results, and the first failure, come in the jobs' order.
#pragma once

#include <functional>

namespace finetune {

// A job runs beside others, and returns what must then be done in order and alone.
using OrderedJob = std::function<std::function<void()>()>;

// `next_job` is called by one thread at a time, until it returns an empty job. A thread holds one job at most, which
// bounds the memory.
void work_in_order(int threads, const std::function<OrderedJob()>& next_job);

}  // namespace finetune
