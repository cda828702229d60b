// Every kernel in the module. CUDA loads a kernel at its first launch; the list lets `open` load them all, so that
// their memory is taken, and a card they cannot run on is found, before any weights are read.
#pragma once

#include <vector>

namespace finetune::cuda {

struct KernelList {
  std::vector<const void*> kernels;
  std::vector<int> architectures;  // rising, as nvcc numbers them: 750 for sm_75
};

// launch.cuh fills it while the module loads.
inline KernelList& kernel_list() {
  static KernelList list;
  return list;
}

}  // namespace finetune::cuda
