// Gathers a tokenizer's added and special tokens from the four files that may declare them, as transformers does.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "hub/model_source.hpp"
#include "tokenizer/pipeline.hpp"

namespace finetune {

// A file that the model lacks reads as an empty object.
JsonNode read_optional_json(ModelSource& source, const std::string& file);

// A multimodal model may keep a key of config.json, such as "eos_token_id", under "text_config".
std::optional<JsonNode> find_text_setting(const JsonNode& model_config, const std::string& key);

struct TokenizerFiles {
  JsonNode model_config;      // config.json
  JsonNode tokenizer_config;  // tokenizer_config.json
  std::optional<JsonNode> tokenizer_json;
};

// What a tokenizer's class assumes for roles that the files leave unsaid, such as "eos_token".
using DefaultRoles = std::map<std::string, std::string>;

// Adds the tokens to `pipeline` and sets its end token, and its frame unless tokenizer.json is there to give it.
void add_declared_tokens(Pipeline& pipeline, ModelSource& source, const TokenizerFiles& files,
                         const DefaultRoles& defaults);

}  // namespace finetune
