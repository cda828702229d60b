// Unicode's normalisation form C, as the tokenizers library computes it.
#pragma once

#include "tokenizer/stages.hpp"

namespace finetune {

Normalizer nfc_normalizer();

}  // namespace finetune
