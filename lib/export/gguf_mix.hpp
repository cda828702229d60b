// What --dtype means for a GGUF file: the type of each matrix, as llama.cpp's llama-quantize chooses it.
#pragma once

#include "export/gguf_architecture.hpp"

namespace finetune {

struct GgufMix {
  std::string_view name;
  int64_t file_type;  // llama.cpp numbers whole files differently from tensors
  GgufType usual;

  // Nothing unless `word` names a mix, in either case.
  static std::optional<GgufMix> named(std::string word);
  static GgufMix of(DType dtype);

  // The model's tensors, with their types. Says so where a row is not whole blocks, and takes a larger type.
  std::vector<GgufSource> tensors_of(const Architecture& model) const;
};

}  // namespace finetune
