// Reads RoPE's settings in config.json.
#pragma once

#include "model/families/model_config.hpp"
#include "model/rope_spec.hpp"

namespace finetune {

// What the settings apply to.
struct RopeUse {
  int64_t head_size = 0;
  int64_t max_positions = 0;
  double usual_theta = 0;
  double usual_share = 0;  // the default of partial_rotary_factor, or 0 if the family turns whole heads
};

// transformers 4 writes rope_theta and rope_scaling; 5 puts both in rope_parameters.
ModelConfig rope_section(const ModelConfig& config);

// `model` has the keys that may stand beside the section `rope`.
RopeSpec read_rope(const ModelConfig& model, const ModelConfig& rope, const RopeUse& use);

// How a multimodal model shares the pairs out between time, height and width, as GGUF lists it. Text has one position
// on all three, so only llama.cpp needs this.
std::vector<int32_t> read_rope_sections(const ModelConfig& config, std::vector<int32_t> usual);

}  // namespace finetune
