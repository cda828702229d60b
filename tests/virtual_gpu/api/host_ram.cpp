// --host-gib: /proc/meminfo tells of another amount of RAM, so that --no-execute can try a run for a larger machine.
#include <dlfcn.h>
#include <sys/mman.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>

// std::ifstream opens a file by one of these two. The settings are not asked, because they are read at the first CUDA
// call.
extern "C" FILE* fopen64(const char* path, const char* mode) {
  static const auto real_fopen = reinterpret_cast<decltype(&fopen64)>(dlsym(RTLD_NEXT, "fopen64"));
  const char* gib = std::strcmp(path, "/proc/meminfo") == 0 ? std::getenv("VIRTUAL_GPU_HOST_GIB") : nullptr;
  if (gib == nullptr || *gib == 0) return real_fopen(path, mode);
  FILE* file = fdopen(memfd_create("meminfo", MFD_CLOEXEC), "w+");
  if (file == nullptr) return nullptr;
  const long kib = std::strtol(gib, nullptr, 10) << 20;
  std::fprintf(file, "MemTotal: %ld kB\nMemAvailable: %ld kB\n", kib, kib);
  std::fseek(file, 0, SEEK_SET);
  return file;
}

extern "C" FILE* fopen(const char* path, const char* mode) { return fopen64(path, mode); }
