// Phi-3, 3.5 and 4: Llama with fused projections, and optional LongRoPE, partial RoPE and a window.
#include "model/families/llama_like.hpp"

namespace finetune {

ModelSpec read_phi3(const ModelConfig& given) {
  given.only("layer_types", "null");
  const ModelConfig config = given.with_defaults(R"({"original_max_position_embeddings": 4096})");
  ModelSpec spec = read_llama_like(config, "Phi3",
                                   {.vocab_size = 32064,
                                    .hidden_size = 3072,
                                    .intermediate_size = 8192,
                                    .max_positions = 4096,
                                    .end_tokens = {32000},
                                    .padding_token = 32000,
                                    .norm_epsilon = 1e-5,
                                    .rotary_share = 1});
  if (const RopeKind kind = spec.rope()->kind; kind != RopeKind::plain && kind != RopeKind::longrope) {
    const ModelConfig rope = rope_section(config);
    rope.refuse(rope.has("rope_type") ? "rope_type" : "type", "longrope or default, which are all that Phi has");
  }
  read_window(config, spec, 0);
  spec.names.attention.inputs = {{"self_attn.qkv_proj", "attn_qkv"}};
  spec.names.feed_forward.inputs = {{"mlp.gate_up_proj", "ffn_up"}};
  spec.gguf = {.architecture = "phi3", .longrope = true};
  if (spec.layers.front().attention.query_size() != spec.hidden_size)
    spec.gguf.unsupported = "a head_dim other than hidden_size / num_attention_heads";
  return spec;
}

}  // namespace finetune
