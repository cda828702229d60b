// Reads the steps that a tokenizer.json describes, and refuses by name any that is not implemented.
#pragma once

#include "tokenizer/bpe/bpe_form.hpp"

namespace finetune {

// With any Sequence unrolled. Gemma's split at spaces is left out, since its normaliser leaves none.
std::vector<JsonNode> normalizer_steps(const JsonNode& file);
std::vector<JsonNode> pre_tokenizer_steps(const JsonNode& file);

BpeForm read_bpe_form(const JsonNode& file);
// The file's vocabulary and merges, in `form`.
Stages read_stages(const JsonNode& file, BpeForm form);
// What the post-processor puts around one text, in a tokenizer with ids below `size`.
TokenFrame read_frame(const JsonNode& file, std::int64_t size);

}  // namespace finetune
