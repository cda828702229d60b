// A library opened by its soname on first need. cuBLAS and NCCL are hundreds of megabytes, and most runs that look
// for a GPU need at most one of them. The search includes this module's run path, which names the toolkit's folders.
#pragma once

#include <dlfcn.h>

#include <string>
#include <utility>

#include "core/error.hpp"

namespace finetune::cuda {

class SharedLibrary {
 public:
  // Never closed: NVIDIA's libraries leave threads and exit handlers behind.
  SharedLibrary(std::string soname, const char* remedy)
      : soname_(std::move(soname)), handle_(dlopen(soname_.c_str(), RTLD_NOW | RTLD_LOCAL)) {
    if (handle_ == nullptr) throw InputError("{} cannot be loaded ({}); {}", soname_, dlerror(), remedy);
  }

  template <class Function>
  Function* find(const char* name) const {
    void* address = dlsym(handle_, name);
    if (address == nullptr) throw InputError("{} has no {}; install a newer version", soname_, name);
    return reinterpret_cast<Function*>(address);
  }

 private:
  std::string soname_;
  void* handle_;
};

}  // namespace finetune::cuda
