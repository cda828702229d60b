#include "export/gguf_rope.hpp"

#include <algorithm>
#include <cmath>

#include "core/error.hpp"

namespace finetune {
namespace {

const AttentionSpec* first_attention(const ModelSpec& spec, bool windowed) {
  const auto found =
      std::ranges::find(spec.layers, windowed, [](const LayerSpec& layer) { return layer.attention.window > 0; });
  return spec.gguf.has_window && found != spec.layers.end() ? &found->attention : nullptr;
}

std::optional<RopeSpec> main_rope(const ModelSpec& spec) {
  return spec.gguf.has_window ? main_attention(spec).rope : spec.rope();
}

bool needs_divisors(const RopeSpec& rope) {
  return rope.kind == RopeKind::llama3 || rope.kind == RopeKind::proportional;
}

GgufSource divisors(const char* name, const std::vector<double>& paces) {
  constexpr double kStandingStill = 1e30;
  GgufSource source{.tensor = {name, {std::ssize(paces)}}};
  for (const double pace : paces) source.computed.push_back(static_cast<float>(pace > 0 ? 1 / pace : kStandingStill));
  return source;
}

}  // namespace

const AttentionSpec& main_attention(const ModelSpec& spec) {
  const AttentionSpec* global = first_attention(spec, /*windowed=*/false);
  return global != nullptr ? *global : spec.layers.front().attention;
}

std::string unsupported_rope(const ModelSpec& spec) {
  const std::optional<RopeSpec> rope = main_rope(spec);
  if (!rope) return "";
  const AttentionSpec* local = first_attention(spec, /*windowed=*/true);
  if (local != nullptr && local->rope->kind != RopeKind::plain) return "RoPE scaling in layers with a window";
  if (needs_divisors(*rope) && !spec.gguf.rope_divisors)
    return rope->kind == RopeKind::llama3 ? "rope_type llama3" : "rope_type proportional";
  if (rope->kind == RopeKind::longrope && !spec.gguf.longrope) return "rope_type longrope";
  if (rope->kind == RopeKind::yarn && spec.gguf.has_window) return "rope_type yarn";
  return rope->usual_ramp ? "" : "YaRN's beta_fast, beta_slow or truncate";
}

void add_rope_hyperparameters(GgufMetadata& metadata, const ModelSpec& spec) {
  const std::optional<RopeSpec> rope = main_rope(spec);
  if (!rope) return;
  const auto key = [&](std::string_view name) { return fmt::format("{}.rope.{}", spec.gguf.architecture, name); };
  metadata.add_count(key("dimension_count"), rope->size);
  metadata.add_number(key("freq_base"), rope->theta);
  if (const AttentionSpec* local = first_attention(spec, /*windowed=*/true))
    metadata.add_number(key("freq_base_swa"), local->rope->theta);
  const bool yarn = rope->kind == RopeKind::yarn;
  if (yarn || (rope->kind == RopeKind::linear && rope->factor != 1)) {
    metadata.add_text(key("scaling.type"), yarn ? "yarn" : "linear");
    metadata.add_number(key("scaling.factor"), rope->factor);
  }
  if (!yarn && rope->kind != RopeKind::longrope) return;
  metadata.add_count(key("scaling.original_context_length"), rope->original_context);
  // For YaRN, llama.cpp applies the usual amplitude by itself.
  const double assumed = yarn ? 1 + 0.1 * std::log(std::max(rope->factor, 1.0)) : 1;
  metadata.add_number(key("scaling.attn_factor"), rope->amplitude / assumed);
}

std::vector<GgufSource> rope_tensors(const ModelSpec& spec) {
  const std::optional<RopeSpec> rope = main_rope(spec);
  if (rope && needs_divisors(*rope)) return {divisors("rope_freqs.weight", rope->paces)};
  if (!rope || rope->kind != RopeKind::longrope) return {};
  return {divisors("rope_factors_long.weight", rope->long_paces), divisors("rope_factors_short.weight", rope->paces)};
}

}  // namespace finetune
