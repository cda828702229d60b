// The readers of config.json.
#pragma once

#include "model/families/model_config.hpp"
#include "model/spec.hpp"

namespace finetune {

ModelSpec read_gpt2(const ModelConfig& config);
ModelSpec read_ctrl(const ModelConfig& config);
ModelSpec read_llama(const ModelConfig& config);
ModelSpec read_mistral(const ModelConfig& config);
ModelSpec read_qwen2(const ModelConfig& config);
ModelSpec read_qwen3(const ModelConfig& config);

}  // namespace finetune
