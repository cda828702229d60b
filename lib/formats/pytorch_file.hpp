// What torch.save writes: a zip archive with a pickle and a member for each storage, or before PyTorch 1.6, five
// pickles in a row followed by the storages.
#pragma once

#include "formats/tensor_index.hpp"

namespace finetune {

TensorIndex index_pytorch_file(const fs::path& path);

}  // namespace finetune
