// SmolLM3: Llama, but every fourth layer has no RoPE.
#include "model/families/llama_like.hpp"

namespace finetune {

ModelSpec read_smollm3(const ModelConfig& config) {
  ModelSpec spec = read_llama_like(config, "SmolLM3",
                                   {.vocab_size = 128256,
                                    .hidden_size = 2048,
                                    .layers = 36,
                                    .heads = 16,
                                    .kv_heads = 4,
                                    .max_positions = 32768,
                                    .rope_theta = 2e6,
                                    .tied_head = true,
                                    .end_tokens = {128001},
                                    .padding_token = 128004});
  read_biases(config, spec);
  // No published model has a window.
  config.only("use_sliding_window", "false");
  config.only_each("layer_types", "\"full_attention\"");
  spec.gguf = {.architecture = "smollm3", .interleaved_rope = true};

  // Despite the key's name, a 1 marks a layer that has RoPE.
  const std::vector<TokenId> listed = config.tokens("no_rope_layers", {});
  if (config.has("no_rope_layers") && listed.size() < spec.layers.size())
    config.refuse("no_rope_layers", "a 0 or a 1 for each layer");
  const int64_t interval = config.size("no_rope_layer_interval", 4);
  for (int64_t index = 0; index < spec.num_layers(); ++index) {
    const bool has_rope = listed.empty() ? (index + 1) % interval != 0 : listed[index] != 0;
    if (!has_rope) spec.layers[index].attention.rope.reset();
    if (has_rope != ((index + 1) % 4 != 0)) spec.gguf.unsupported = "no_rope_layers other than every fourth";
  }
  return spec;
}

}  // namespace finetune
