// llama.cpp does not read a tokenizer.json's steps: it has a fixed list of ways to split text, chosen by name.
#pragma once

#include "formats/json_node.hpp"

namespace finetune {

// For a byte-level tokenizer whose class supplies the steps.
std::string class_split_name(std::string_view tokenizer_class);

// Both take a tokenizer.json that has loaded, and refuse by name a step that llama.cpp cannot reproduce.
std::string byte_level_split_name(const JsonNode& file);
void check_sentencepiece_steps(const JsonNode& file);

}  // namespace finetune
