// libcublasLt.so.12 and .13. Everything else comes from libvirtual_gpu.so, on which they depend.
#include <cublasLt.h>

extern "C" size_t cublasLtGetVersion() { return CUBLAS_VERSION; }
