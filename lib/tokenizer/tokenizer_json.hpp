// Reads the steps that a tokenizer.json describes, and refuses by name any that is not implemented.
#pragma once

#include "tokenizer/bpe/bpe_form.hpp"

namespace finetune {

BpeForm read_bpe_form(const JsonNode& file);
// The file's vocabulary and merges, in `form`.
Stages read_stages(const JsonNode& file, BpeForm form);
// What the post-processor puts around one text, in a tokenizer with ids below `size`.
TokenFrame read_frame(const JsonNode& file, std::int64_t size);

}  // namespace finetune
