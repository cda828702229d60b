// Puts a tensor that was saved as a view, such as a transpose, into row-major order.
#pragma once

#include <cstddef>
#include <vector>

#include "formats/tensor_index.hpp"

namespace finetune {

// The whole tensor, in its stored dtype. Takes little RAM beyond the result, however large the storage it views.
std::vector<std::byte> read_strided(const TensorLocation& tensor);

}  // namespace finetune
