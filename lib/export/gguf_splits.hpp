// llama.cpp does not read a tokenizer.json's steps: it has a fixed list of ways to split text, chosen by name.
#pragma once

#include "formats/json_node.hpp"

namespace finetune {

constexpr const char* kGpt2SplitName = "gpt-2";
constexpr const char* kQwen2SplitName = "qwen2";

// Both take a tokenizer.json that has loaded, and refuse by name a step that llama.cpp cannot reproduce.
std::string byte_level_split_name(const JsonNode& file);
void check_sentencepiece_steps(const JsonNode& file);

}  // namespace finetune
