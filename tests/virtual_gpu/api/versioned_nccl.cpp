// libnccl.so.2. Everything else comes from libvirtual_gpu.so, on which it depends.
#include <nccl.h>

extern "C" ncclResult_t ncclGetVersion(int* version) {
  *version = 22705;  // 2.27.5
  return ncclSuccess;
}
