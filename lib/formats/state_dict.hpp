// What the pickle inside a PyTorch file means: named tensors, each a view of a storage that is kept outside the pickle.
#pragma once

#include <map>
#include <string>
#include <string_view>

#include "formats/tensor_index.hpp"

namespace finetune {

struct StorageSize {
  int64_t elements = 0;
  int64_t element_bytes = 0;

  int64_t bytes() const { return elements * element_bytes; }
};

struct StateDict {
  // The tensors have no source yet, and their offsets count from the start of their storage, within which they lie.
  TensorIndex tensors;
  std::map<std::string, std::string> storage_of;  // by the tensor's name
  std::map<std::string, StorageSize> storages;    // by key
};

// Reads the pickle at the start of `bytes`, and moves `bytes` past it.
StateDict read_state_dict(std::string_view& bytes, const std::string& where);

}  // namespace finetune
