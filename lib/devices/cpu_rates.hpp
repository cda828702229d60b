// How fast this machine's CPU is. Processors differ too much for a table.
#pragma once

#include "backend/device.hpp"
#include "backend/rates.hpp"

namespace finetune {

// Times a GEMM, attention and a memory-bound operation, which takes about half a second.
Rates measure_cpu_rates(const DeviceInfo& cpu, DType precision);

}  // namespace finetune
