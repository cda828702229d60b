// What the targets for weight files share.
#pragma once

#include "core/error.hpp"
#include "formats/tensor_index.hpp"
#include "harness.hpp"
#include "model/weights/weight_reader.hpp"

namespace finetune::fuzz {

// Reads the tensors in the scratch folder. The program reads only those whose shapes its model has, so none is huge.
inline void read_weights() {
  constexpr int64_t kMaxElements = 1 << 16;
  ModelSource source(scratch());
  const std::unique_ptr<WeightReader> weights = open_weights(source);
  for (const std::string& name : weights->names()) {
    try {
      const int64_t elements = count_elements(weights->describe(name).shape).value();
      if (elements > kMaxElements) continue;
      std::vector<float> values(static_cast<size_t>(elements));
      weights->read(name, 0, elements, values.data(), DType::f32);
    } catch (const InputError&) {
      continue;
    }
  }
}

}  // namespace finetune::fuzz
