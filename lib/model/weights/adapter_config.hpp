// What adapter_config.json may say, if the adapter is to compute here what it computes in PEFT.
#pragma once

#include <set>

#include "model/families/model_config.hpp"

namespace finetune {

// Refuses every key and value that is not known to leave an adapted layer as W + scale * B A.
void check_plain_lora(const ModelConfig& config);

// PEFT drops the tensors of a module that the config does not select, so those are refused.
void check_targets(const ModelConfig& config, const std::set<std::string>& modules);

// trainable_token_indices, which must be the same for each module that has any.
std::vector<TokenId> read_trained_tokens(const ModelConfig& config);

}  // namespace finetune
